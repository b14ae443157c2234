import { partList } from "./parts.js";

/**
 * What sub-agents ask that no answer shows, below the last message. One that works in the
 * background may ask long after its own card has scrolled away.
 */
export class BackgroundRequests {
  calls = [];
  #transcript;
  #revision;

  constructor(ui, actions) {
    this.ui = ui;
    this.element = ui.piece("requests").element;
    this.list = partList(ui, { ...actions, surfaced: () => undefined }, this.element);
    ui.refs.messages.after(this.element);
  }

  copyOf({ toolCallId }) {
    return this.calls.find((call) => call.toolCallId === toolCallId);
  }

  show(transcript) {
    if (transcript === this.#transcript && transcript?.revision === this.#revision) return;
    [this.#transcript, this.#revision] = [transcript, transcript?.revision];
    const focused = this.element.contains(document.activeElement);
    this.calls = transcript?.children.undecided.filter((call) => !transcript.surfaced(call)) ?? [];
    this.list.update(this.calls);
    this.element.hidden = !this.calls.length;
    if (!focused || this.element.contains(document.activeElement)) return;
    (this.element.querySelector("summary") ?? this.ui.refs.scroller).focus({ preventScroll: true });
  }
}
