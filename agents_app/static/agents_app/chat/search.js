const PAUSE_MS = 250; // in typing, before the server is asked

/** The sidebar's search box. `results` is null while it is empty. */
export class Search {
  results = null;
  next = null;
  error = "";
  #shown = null; // the text whose first page of results is shown
  #timer = 0;
  #version = 0;

  constructor(input, api, changed) {
    Object.assign(this, { input, api, changed });
    input.addEventListener("input", () => this.#typed());
    input.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && input.value) event.stopPropagation(); // it only empties the box
    });
  }

  more() {
    return this.#load(this.api.conversations(this.next), this.results);
  }

  /** Later pages would be lost, so results that have any are left as they are. */
  reload() {
    const text = this.input.value.trim();
    if (text && text === this.#shown) this.#load(this.api.search(text), [], text);
  }

  #typed() {
    const text = this.input.value.trim();
    clearTimeout(this.#timer);
    this.#version++;
    this.next = this.#shown = null;
    if (text) this.#timer = setTimeout(() => this.#load(this.api.search(text), [], text), PAUSE_MS);
    else Object.assign(this, { results: null, error: "" }).changed();
  }

  async #load(request, earlier, text = null) {
    this.#shown = text;
    const version = ++this.#version;
    const { results = [], next = null, error = "" } = await request.catch(({ message }) => ({
      error: message,
    }));
    if (version !== this.#version) return;
    Object.assign(this, { results: [...earlier, ...results], next, error }).changed();
  }
}
