const NEAR_PX = 24;

/** Follows the end of the transcript, until the reader scrolls up. */
export class Scroller {
  #following = true;
  #top = 0;

  constructor({ scroller, column, latest }) {
    this.element = scroller;
    this.button = latest;
    scroller.addEventListener("scroll", () => this.#notice(), { passive: true });
    latest.addEventListener("click", () => {
      this.follow();
      scroller.focus();
    });
    const observer = new ResizeObserver(() => this.#keepUp());
    observer.observe(column);
    observer.observe(scroller);
    // Opening a card is reading too: it must not slide away.
    column.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false;
    });
  }

  follow() {
    this.#following = true;
    this.#top = this.element.scrollTop;
    this.#keepUp();
  }

  /** For the choice of agent, which is read from its top. */
  rewind() {
    this.#following = false;
    this.#top = this.element.scrollTop = 0;
  }

  /** Stop following, and put a place in the middle of the view. */
  reveal(place) {
    const { element } = this;
    const offset = place.getBoundingClientRect().top - element.getBoundingClientRect().top;
    this.#following = false;
    element.scrollTop += offset - element.clientHeight / 2;
    this.#top = element.scrollTop;
    this.button.hidden = this.#atEnd;
  }

  /** Stop following, and put a place at this distance from the top of the window. */
  keep(place, top) {
    this.#following = false;
    this.element.scrollTop += place.getBoundingClientRect().top - top;
    this.#top = this.element.scrollTop;
    this.button.hidden = this.#atEnd;
  }

  /** Run a change that adds content above, keeping what is on screen where it is. */
  holding(change) {
    const below = this.element.scrollHeight - this.element.scrollTop;
    change();
    this.element.scrollTop = this.element.scrollHeight - below;
  }

  get #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    return scrollHeight - scrollTop - clientHeight < NEAR_PX;
  }

  #notice() {
    const top = this.element.scrollTop;
    if (top !== this.#top && this.#atEnd) this.#following = true;
    else if (top < this.#top) this.#following = false;
    this.#top = top;
    this.button.hidden = this.#following || this.#atEnd;
  }

  #keepUp() {
    this.#notice(); // the reader's scroll event may not have fired yet
    if (this.#following) this.element.scrollTop = this.element.scrollHeight;
    this.#top = this.element.scrollTop;
  }
}
