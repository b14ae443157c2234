import { copyText } from "./clipboard.js";
import { refsOf, setText } from "./dom.js";

/** What the templates provide: elements, markup to clone and translated text. */
export class Ui {
  constructor(root) {
    this.root = root;
    this.refs = refsOf(root);
    this.language = root.lang || undefined; // a host page's own may be no valid tag
    this.strings = root.querySelector("[data-strings]").content;
  }

  text(key, values = {}) {
    const text = this.strings.getElementById(key)?.textContent ?? key;
    return text.replace(/\{(\w+)\}/g, (match, name) => values[name] ?? match);
  }

  size(bytes) {
    const power = bytes < 1e3 ? 0 : bytes < 1e6 ? 1 : 2;
    const unit = ["byte", "kilobyte", "megabyte"][power];
    const options = { style: "unit", unit, unitDisplay: "narrow", maximumFractionDigits: 1 };
    return (bytes / 1000 ** power).toLocaleString(this.language, options);
  }

  time(moment) {
    const options = { dateStyle: "medium", timeStyle: "short" };
    return new Date(moment).toLocaleString(this.language, options);
  }

  piece(name) {
    const template = this.root.querySelector(`[data-piece="${name}"]`);
    const element = document.importNode(template.content.firstElementChild, true);
    return { element, ...refsOf(element) };
  }

  /** For screen readers only. */
  announce(text) {
    this.refs.announcer.textContent = text;
  }

  /** Show a problem above the composer; an empty one clears it. */
  notify(text) {
    setText(this.refs.notice, text);
    this.refs.notice.hidden = !text;
  }

  /** Clear the problem, if it is one of these texts. */
  retract(...keys) {
    if (keys.some((key) => this.text(key) === this.refs.notice.textContent)) this.notify("");
  }

  async copy(text, button) {
    const outcome = (await copyText(text, button)) ? "copied" : "copyFailed";
    button.dataset.copy = outcome;
    const label = button.querySelector("span");
    setText(label, this.text(outcome));
    this.announce(this.text(outcome));
    setTimeout(() => {
      delete button.dataset.copy;
      setText(label, this.text("copy"));
    }, 1500);
  }
}
