import { Socket } from "./socket.js";

const GATHER_MS = 100;

/**
 * Reads the list again when the server says that it has changed, and never while the tab is hidden.
 * The open conversation's socket brings the word. Without one, this keeps a socket of its own.
 */
export class ListWatch {
  #socket = null;
  #timer = 0;
  #stale = false;

  constructor(config, refresh, refused) {
    Object.assign(this, { config, refresh, refused });
    document.addEventListener("visibilitychange", () => this.#stale && this.changed());
  }

  set listening(wanted) {
    if (wanted === Boolean(this.#socket)) return;
    this.#socket?.close();
    this.#socket = wanted ? this.#connect() : null;
  }

  changed() {
    this.#stale = true;
    if (document.hidden) return;
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      this.#stale = false;
      // A stale list is not worth an error: the next change refreshes it.
      this.refresh().catch(() => (this.#stale = true));
    }, GATHER_MS);
  }

  #connect() {
    const url = new URL(this.config.socketUrl, location);
    url.protocol = url.protocol.replace("http", "ws");
    url.search = new URLSearchParams({ view: "page", user: this.config.user });
    const received = ({ type }) => type === "agents_list_changed" && this.changed();
    return new Socket(url, { received, opened() {}, lost() {}, refused: this.refused });
  }
}
