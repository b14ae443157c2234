const PREFIX = "agents-draft:";
const KEPT_MS = 30 * 24 * 3600_000;

/**
 * What one user has written or attached in each conversation, and has not sent.
 *
 * A stored draft is {text, chips, target, at}. `target` is where its files were uploaded to.
 */
export class Drafts {
  #prefix;
  #area;
  #held = new Map(); // of the conversations that this tab has left, with their uploads under way

  constructor({ socketUrl, user, tenant, invitation }, interrupted) {
    this.#prefix = `${PREFIX}${JSON.stringify([socketUrl, user, tenant])}:`;
    // A visitor may have no identity yet, so theirs end with the tab.
    this.#area = invitation ? "sessionStorage" : "localStorage";
    this.interrupted = interrupted;
    this.#using((storage) => {
      for (const key of Object.keys(storage).filter((key) => key.startsWith(PREFIX))) {
        if (Date.now() - JSON.parse(storage.getItem(key)).at > KEPT_MS) storage.removeItem(key);
      }
    });
  }

  get(key) {
    return this.#held.get(key) ?? this.#using((storage) => JSON.parse(storage.getItem(this.#prefix + key))) ?? {};
  }

  /** Keep the composer's contents while another conversation is open. */
  hold(key, contents) {
    if (isEmpty(contents)) this.#held.delete(key);
    else this.#held.set(key, contents);
  }

  /** Returns whether it will outlast the tab. */
  save(key, contents, target) {
    this.remove(key);
    if (isEmpty(contents)) return true;
    const chips = contents.chips.map(({ filename, size, part, error }) =>
      part ? { filename, size, part } : { filename, size, error: error || this.interrupted },
    );
    const draft = JSON.stringify({ text: contents.text, chips, target, at: Date.now() });
    return this.#using((storage) => (storage.setItem(this.#prefix + key, draft), true)) ?? false;
  }

  remove(key) {
    this.#held.delete(key);
    this.#using((storage) => storage.removeItem(this.#prefix + key));
  }

  #using(action) {
    try {
      return action(window[this.#area]);
    } catch {
      return undefined; // Storage is full or forbidden, so a draft lasts only as long as the tab.
    }
  }
}

function isEmpty({ text, chips }) {
  return !text.trim() && !chips.length;
}
