const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Opens a search's result at its match, reading earlier messages until it is there. */
export class Match {
  #sought = null;
  #loading = false;

  constructor(app, showOlder) {
    Object.assign(this, { app, showOlder });
  }

  /** Call it once the result's conversation is the open one. */
  seek(result) {
    const id = result?.message_id;
    const words = fold(this.app.ui.refs.search.value).match(/[\p{L}\p{N}]+/gu) ?? [];
    this.#sought = id ? { id, words, session: this.app.session } : null;
    this.attend();
  }

  /** Call it after each render. */
  attend() {
    const { session, messages, scroller, ui } = this.app;
    if (this.#sought?.session !== session) this.#sought = null;
    if (!this.#sought || !session?.transcript.loaded) return;
    const { id, words } = this.#sought;
    const element = messages.elementOf(id);
    if (element) {
      this.#sought = null;
      ui.refs.messages.querySelector("[data-match]")?.removeAttribute("data-match");
      element.setAttribute("data-match", "");
      scroller.reveal(placeOf(element, words));
    } else if (!session.transcript.hasOlder) {
      this.#sought = null;
    } else if (!this.#loading) {
      this.#readOlder(session.transcript);
    }
  }

  async #readOlder(transcript) {
    const count = transcript.messages.length;
    this.#loading = true;
    await this.showOlder().catch((error) => this.app.ui.notify(error.message));
    this.#loading = false;
    if (transcript.messages.length > count || transcript !== this.app.session?.transcript) this.attend();
    else this.#sought = null;
  }
}

/** The first line or paragraph that is shown and has the most words. */
function placeOf(element, words) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let [best, most] = [element, 0];
  while (walker.nextNode()) {
    for (const line of walker.currentNode.data.matchAll(/.+/g)) {
      const text = fold(line[0]);
      const count = words.filter((word) => text.includes(word)).length;
      if (count <= most) continue;
      const range = new Range();
      range.setStart(walker.currentNode, line.index);
      range.setEnd(walker.currentNode, line.index + line[0].length);
      if (range.getClientRects().length) [best, most] = [range, count];
    }
  }
  return best;
}
