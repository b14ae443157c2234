import { filesOf } from "./attachments.js";
import { textOf } from "./partial-answer.js";
import { Tray } from "./tray.js";

/** The form that takes a question's place while it is edited. */
export class Editor {
  /** The listener has target(), changed(), send(parts) and cancel(). */
  constructor(ui, api, limits, message, listener) {
    const view = (this.view = ui.piece("editor"));
    const { element, input } = view;
    this.element = element;
    const refs = { ...view, main: element };
    this.tray = new Tray(ui, api, limits, { ...listener, removed() {} }, refs);
    input.value = textOf(message);
    this.tray.restore(filesOf(message));
    view.cancel.onclick = () => listener.cancel();
    input.oninput = () => {
      this.fit();
      listener.changed();
    };
    element.onsubmit = (event) => {
      event.preventDefault();
      const [size, limit] = [[...input.value].length, limits.maxMessageChars];
      if (this.tray.obstacle) ui.notify(this.tray.obstacle);
      else if (size > limit) ui.notify(ui.text("tooLong", { size, limit }));
      else if (!this.parts.length) ui.notify(ui.text("edit:empty"));
      else listener.send(this.parts);
    };
    element.onkeydown = (event) => {
      if (event.isComposing || event.keyCode === 229) return;
      const sends = event.key === "Enter" && event.target === input && !event.shiftKey;
      if (event.key === "Escape") listener.cancel();
      else if (sends && !matchMedia("(pointer: coarse)").matches) element.requestSubmit();
      else return;
      event.preventDefault();
      event.stopPropagation(); // or Escape would close the bubble too
    };
  }

  get parts() {
    const text = this.view.input.value;
    return [...this.tray.parts.filter(Boolean), ...(text.trim() ? [{ type: "text", text }] : [])];
  }

  fit() {
    const { input } = this.view;
    input.style.height = "auto";
    if (input.scrollHeight) input.style.height = `${input.scrollHeight}px`;
  }

  focus() {
    this.view.input.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "nearest" });
  }
}
