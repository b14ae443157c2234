import { askedIn, REQUEST } from "./deliveries.js";
import { setChildren, setText } from "./dom.js";
import { textOf } from "./partial-answer.js";
import { keyOf } from "./sidebar.js";

/** Looks after the outbox: sends for conversations that are not open, and returns messages. */
export class Unsent {
  #key = "";
  #couriers = new Map(); // sessions that only send, by conversation
  #restored = new Map(); // the conversation of each entry that has been put in the composer
  #links = new Map();

  /**
   * The listener has connect(conversation), which makes a session that runs no tools,
   * navigate(conversation) and restore(message). Unless `everywhere`, as in an embedded chat,
   * other conversations are left alone.
   */
  constructor(ui, outbox, { urlOf, everywhere }, listener) {
    Object.assign(this, { ui, outbox, urlOf, everywhere, listener });
    this.element = document.createElement("div");
    this.element.setAttribute("role", "status");
    ui.refs.offline.parentElement.after(this.element);
    this.here = banner();
  }

  get stalled() {
    return [...this.#couriers.values()].some((session) => session.stalled);
  }

  /** Whether the composer has been given something that must not be stored. */
  get holdsSecret() {
    return [...this.#restored].some(([id, key]) => key === this.#key && this.outbox.get(id)?.secret);
  }

  /** The user has signed in again, so what was turned away may be tried once more. */
  reconnect() {
    for (const [key, session] of this.#couriers) if (session.closed) this.#dismiss(key);
    this.attend(this.#key);
  }

  /** `key` is that of the conversation that is open. */
  attend(key) {
    this.#key = key;
    this.outbox.refresh();
    this.#dismiss(key);
    for (const { conversation, returned } of this.#elsewhere) {
      if (returned) continue;
      const courier = this.#couriers.get(keyOf(conversation));
      if (courier) courier.adopt();
      else this.#couriers.set(keyOf(conversation), this.listener.connect(conversation));
    }
    this.restore();
  }

  /** Put the open conversation's returned messages in the composer, each once. */
  restore() {
    for (const { id, conversation, question, returned } of this.outbox.entries) {
      if (!returned || keyOf(conversation) !== this.#key || this.#restored.has(id)) continue;
      this.#restored.set(id, this.#key);
      this.listener.restore(question);
    }
  }

  /** The user has sent, erased or changed what was put in the composer. */
  release() {
    for (const [id, key] of this.#restored) {
      if (key !== this.#key) continue;
      this.#restored.delete(id);
      this.outbox.remove(id);
    }
  }

  /** The user has deleted the conversation, which sending to it would bring back. */
  discard(key) {
    this.#dismiss(key);
    this.outbox.refresh();
    for (const { id, conversation } of this.outbox.entries) {
      if (keyOf(conversation) === key) this.outbox.remove(id);
    }
  }

  /** `waiting` names a text about the open conversation, and `titleOf` gives another's title. */
  show(waiting, titleOf) {
    // One that the server turned away stays, so that it is not tried again.
    for (const [key, session] of this.#couriers) {
      if (!session.closed && !session.sending && !session.awaitingAnswer) this.#dismiss(key);
    }
    const links = new Map();
    for (const entry of this.#elsewhere) {
      const key = keyOf(entry.conversation);
      const courier = this.#couriers.get(key);
      if (links.has(key) || !(entry.returned || courier?.stalled || courier?.closed)) continue;
      const title = titleOf(entry.conversation) || openingOf(entry) || this.ui.text("untitled");
      links.set(key, this.#links.get(key) ?? this.#link(entry.conversation));
      setText(links.get(key).firstChild, this.ui.text("unsent:elsewhere", { title }));
    }
    this.#links = links;
    if (waiting) setText(this.here, this.ui.text(waiting));
    setChildren(this.element, [...(waiting ? [this.here] : []), ...links.values()]);
  }

  get #elsewhere() {
    const entries = this.everywhere ? this.outbox.entries : [];
    return entries.filter(({ conversation }) => keyOf(conversation) !== this.#key);
  }

  #dismiss(key) {
    this.#couriers.get(key)?.close();
    this.#couriers.delete(key);
  }

  #link(conversation) {
    const element = banner();
    const link = element.appendChild(document.createElement("a"));
    link.href = this.urlOf(keyOf(conversation));
    link.onclick = (event) => {
      event.preventDefault();
      this.listener.navigate(conversation);
    };
    return element;
  }
}

function banner() {
  return Object.assign(document.createElement("p"), { className: "ac-banner ac-warning ac-unsent" });
}

function openingOf({ frame, question }) {
  const message = frame?.type === REQUEST ? askedIn(frame).question : question;
  const letters = [...(message ? textOf(message).slice(0, 100) : "")];
  return letters.slice(0, 40).join("") + (letters.length > 40 ? "…" : "");
}
