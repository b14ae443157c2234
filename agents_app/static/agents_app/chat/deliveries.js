import { newId } from "./dom.js";
import { keyOf } from "./sidebar.js";

export const REQUEST = "cf_agent_use_chat_request";
export const CANCEL = "cf_agent_chat_request_cancel";
export const DECISION = "cf_agent_tool_approval";
export const RESULT = "cf_agent_tool_result";
export const EDIT = "edit-message"; // the trigger of a request

const PROMPT_MS = 1_000; // a receipt that comes within this is not worth a word on the page

/** Sends one conversation's frames until each has a receipt. The server acts on each once. */
export class Deliveries {
  #pending = new Map(); // entries of the outbox
  #inFlight = new Set(); // ids that have gone out on this link
  #once = new Map(); // for frames that are never repeated, what to call with the receipt
  #ready = false;

  /** The listener has taken(frame), settled(frame, receipt), left(frame) and changed(). */
  constructor(conversation, outbox, socket, listener) {
    Object.assign(this, { conversation, outbox, socket, listener });
  }

  get entries() {
    return [...this.#pending.values()];
  }

  /** Whether something has waited long enough for the user to be told. */
  get late() {
    return this.entries.some(({ order }) => Date.now() - order >= PROMPT_MS);
  }

  find(type, fields) {
    const matches = (frame) => Object.entries(fields).every(([key, value]) => frame[key] === value);
    return this.entries.find(({ frame }) => frame.type === type && matches(frame));
  }

  /** Take over what other tabs and earlier visits have left. */
  adopt() {
    this.outbox.refresh();
    for (const entry of this.outbox.entries) {
      const ours = keyOf(entry.conversation) === keyOf(this.conversation);
      if (ours && !entry.returned && !this.#pending.has(entry.id)) this.#take(entry);
    }
    this.#flush();
  }

  add(frame) {
    const entry = { id: newId(), conversation: this.conversation, frame, at: Date.now() };
    this.outbox.put(entry);
    this.#take(entry);
    if (this.#ready) this.#send(entry, 0);
  }

  /** For what must not happen later. Resolves to the receipt, or to null if the link is lost. */
  async once(frame) {
    if (!this.#ready) return null;
    const id = newId();
    this.#inFlight.add(id);
    this.socket.ask({ ...frame, delivery: { id } });
    return new Promise((resolve) => this.#once.set(id, resolve));
  }

  /** Whether it may have reached the server, from this tab or another. */
  wasSent(entry) {
    this.outbox.refresh();
    return Boolean(entry.sent || (this.outbox.get(entry.id) ?? { sent: true }).sent);
  }

  drop(entry) {
    this.#pending.delete(entry.id);
    this.outbox.remove(entry.id);
  }

  connected() {
    this.#ready = true;
    this.#flush();
  }

  lost() {
    this.#ready = false;
    this.#inFlight.clear();
    for (const resolve of this.#once.values()) resolve(null);
    this.#once.clear();
  }

  /** A frame that the server could not read has no id. Frames are answered in order. */
  received({ id = [...this.#inFlight][0], code, error }) {
    if (!this.#inFlight.delete(id)) return false;
    this.#once.get(id)?.({ code, error });
    this.#once.delete(id);
    const entry = this.#pending.get(id);
    if (entry) {
      this.drop(entry);
      this.listener.settled(entry.frame, { code, error });
    }
    return true;
  }

  #take(entry) {
    this.#pending.set(entry.id, entry);
    this.listener.taken(entry.frame);
    setTimeout(() => this.listener.changed(), PROMPT_MS + 100);
  }

  #flush() {
    for (const entry of this.#ready ? this.entries : []) {
      if (this.#inFlight.has(entry.id)) continue;
      if (this.outbox.isSettled(entry.id)) {
        this.drop(entry);
        this.listener.left(entry.frame);
      } else this.#send(entry, Math.max(Date.now() - entry.at, 1) / 1000);
    }
  }

  #send(entry, age) {
    const delivery = { id: entry.id, age, repeat: Boolean(entry.sent) };
    if (!entry.sent) this.outbox.put(Object.assign(entry, { sent: true, at: Date.now() }));
    this.#inFlight.add(entry.id);
    this.socket.ask({ ...entry.frame, delivery });
  }
}

/** The {question, trigger, steering} of a request. An edited question has the request's id as `edit`. */
export function askedIn(frame) {
  const { messages, trigger, steering } = JSON.parse(frame.init.body);
  const question = trigger === EDIT ? { ...messages[0], edit: frame.id } : messages[0];
  return { question, trigger, steering };
}
