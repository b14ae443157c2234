import { filesOf } from "./attachments.js";
import { textOf } from "./partial-answer.js";
import { Tray } from "./tray.js";

/** The box in which the user writes, with the files that go with the text. */
export class Composer {
  #activity = "";

  /**
   * `send({text, files}, steering)` returns whether it took them. `target()` is the tray's.
   * `emptied()` hears that the user has erased everything, and `edited()` of any change of theirs.
   */
  constructor(ui, api, limits, { send, stop, target, emptied, edited }) {
    const refs = (this.refs = ui.refs);
    const { composer, input } = refs;
    const changed = () => {
      if (this.empty) emptied();
      edited();
    };
    this.tray = new Tray(ui, api, limits, { target, changed: () => this.#offer(), removed: changed, progressed: edited });
    composer.addEventListener("submit", (event) => {
      event.preventDefault();
      const { text, tray } = this;
      const steering = event.submitter?.value || "queue";
      if (tray.obstacle) ui.notify(tray.obstacle);
      else if (!this.empty && send({ text, files: tray.parts }, steering)) this.contents = {};
      input.focus();
    });
    input.addEventListener("input", () => this.#fit());
    input.addEventListener("input", changed);
    input.addEventListener("keydown", (event) => {
      // A phone has no Shift+Enter, and Safari marks an input method's Enter only by this code.
      const composing = event.isComposing || event.keyCode === 229;
      if (event.key !== "Enter" || event.shiftKey || composing || isTouch()) return;
      event.preventDefault();
      composer.requestSubmit();
    });
    refs.stop.addEventListener("click", () => {
      stop();
      this.focus();
    });
  }

  get text() {
    return this.refs.input.value;
  }

  set text(text) {
    this.refs.input.value = text;
    this.#fit();
  }

  get contents() {
    return { text: this.text, chips: this.tray.chips };
  }

  set contents({ text = "", chips = [] }) {
    this.text = text;
    this.tray.chips = chips;
  }

  /** What the turn under way is doing, if there is one. */
  set activity(activity) {
    this.#activity = activity;
    this.#offer();
  }

  /** Return a message that was not sent, keeping whatever has been typed or attached since. */
  restore(message) {
    this.text = [this.text, textOf(message)].filter(Boolean).join("\n\n");
    this.tray.restore(filesOf(message));
  }

  focus() {
    if (!isTouch()) this.refs.input.focus(); // on a phone, the keyboard would cover the answer
  }

  get empty() {
    return !this.text.trim() && !this.tray.chips.length;
  }

  #offer() {
    const { send, stop, steering, movingOn } = this.refs;
    // A turn that waits for a person cannot be steered: any message ends it.
    const waiting = this.#activity === "waiting";
    const hide = !this.#activity || waiting || this.empty;
    if (hide && steering.contains(document.activeElement)) this.focus();
    send.disabled = this.empty;
    stop.hidden = !this.#activity;
    steering.hidden = hide;
    movingOn.hidden = !waiting || this.empty;
  }

  #fit() {
    const { input } = this.refs;
    this.#offer();
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight}px`;
  }
}

function isTouch() {
  return matchMedia("(pointer: coarse)").matches;
}
