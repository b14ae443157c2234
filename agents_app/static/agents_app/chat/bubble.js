const SMALL = matchMedia("(width < 32rem) or (height < 30rem)");

/** The button in the corner of a page, which opens the chat. On a phone the chat fills the screen. */
export class Bubble {
  #seen;

  constructor(element, minimise, opened) {
    this.launcher = element.querySelector(".ac-launcher");
    this.unread = element.querySelector(".ac-unread");
    this.window = element.querySelector(".ac-window");
    this.opened = opened;
    this.launcher.onclick = () => (this.window.open ? this.close() : this.open());
    minimise.onclick = () => this.close();
    this.window.addEventListener("close", () => this.launcher.setAttribute("aria-expanded", this.window.open));
    this.window.addEventListener("keydown", ({ key, target, isComposing }) => {
      // Escape in one of the chat's own dialogs closes only that.
      if (key === "Escape" && !isComposing && target.closest("dialog") === this.window) this.close();
    });
    SMALL.addEventListener("change", () => {
      if (!this.window.open) return;
      this.window.close();
      this.open();
    });
  }

  open() {
    if (this.window.open) return;
    if (SMALL.matches) this.window.showModal();
    else this.window.show();
    this.launcher.setAttribute("aria-expanded", true);
    this.unread.textContent = "";
    this.opened();
  }

  close() {
    this.window.close();
    this.launcher.focus();
  }

  /** Given the id of the latest answer, says so if it has come while the chat was closed. */
  notice(id = "") {
    const isNew = id && this.#seen !== undefined && id !== this.#seen;
    if (isNew) this.alert();
    this.#seen = id;
  }

  alert() {
    if (!this.window.open) this.unread.textContent = this.unread.dataset.text;
  }
}
