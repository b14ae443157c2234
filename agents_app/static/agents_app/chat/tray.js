import { describe, locate, sizeOf, unreadOf } from "./attachments.js";
import { setChildren, setText } from "./dom.js";

/**
 * The files of the message being written.
 *
 * A chip is {filename, size, view}, with `upload` while that is under way, and then `part` or `error`.
 */
export class Tray {
  #chips = [];
  #spared = new Set();

  /** The listener has target(), the conversation to upload to, changed(), removed() and perhaps progressed(). */
  constructor(ui, api, limits, listener, refs = ui.refs) {
    Object.assign(this, { ui, api, limits, listener, refs });
    const { attach, fileInput, input, main } = refs;
    if (!attach) return; // files are turned off
    attach.onclick = () => fileInput.click();
    fileInput.onchange = () => {
      this.#add([...fileInput.files]);
      fileInput.value = "";
    };
    input.addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // Office programs put a picture of the copied text beside it.
      if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
      event.preventDefault();
      this.#add([...files]);
    });
    for (const type of ["dragover", "dragleave", "drop"]) {
      main.addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        event.stopPropagation(); // an editor lies inside the message box's target
        main.toggleAttribute("data-dropping", type === "dragover");
        if (type === "drop") this.#add([...event.dataTransfer.files]);
      });
    }
  }

  get chips() {
    return this.#chips;
  }

  set chips(chips) {
    this.#chips = chips;
    this.#render();
  }

  get parts() {
    return this.#chips.map((chip) => chip.part);
  }

  /** Why the message cannot be sent yet, if it cannot. */
  get obstacle() {
    if (this.#chips.some((chip) => chip.error)) return this.ui.text("removeRefused");
    return this.#chips.some((chip) => chip.upload) ? this.ui.text("stillUploading") : "";
  }

  /** Take back the files of a message that was not sent. */
  restore(parts) {
    const chips = parts.map((part) => ({ part, filename: part.filename, size: sizeOf(part) }));
    this.chips = [...this.#chips, ...chips];
  }

  /** These files belong to a stored message, so taking them out of the tray does not delete them. */
  spare(parts) {
    this.#spared = new Set(parts.map(({ url }) => url));
  }

  discardAll() {
    for (const chip of this.#chips) this.#discard(Object.assign(chip, { upload: undefined }));
  }

  /** A file belongs to one conversation, so choosing another agent uploads it again. */
  retarget() {
    for (const chip of this.#chips.filter(({ file }) => file)) {
      this.#discard(chip);
      this.#upload(chip);
    }
    // After a reload the browser no longer has the file.
    for (const chip of this.#chips.filter(({ file, part }) => part && !file)) {
      this.#discard(chip);
      this.#settle(chip, { part: undefined, view: undefined, error: this.ui.text("attachAgain") });
    }
  }

  #add(files) {
    const { ui } = this;
    const { maxFiles, maxFileBytes } = this.limits;
    const room = Math.max(maxFiles - this.#chips.length, 0);
    ui.notify(files.length > room ? ui.text("tooManyFiles", { limit: maxFiles }) : "");
    for (const file of files.slice(0, room)) {
      const chip = { filename: file.name, size: file.size };
      this.#chips.push(chip);
      if (file.size <= maxFileBytes) this.#upload(Object.assign(chip, { file }));
      else this.#settle(chip, { error: ui.text("fileTooLarge", { limit: ui.size(maxFileBytes) }) });
    }
  }

  async #upload(chip) {
    const upload = this.api.attach(this.listener.target(), chip.file);
    Object.assign(chip, { upload, part: undefined, error: "", view: undefined });
    this.#render();
    this.listener.progressed?.();
    const outcome = await upload.then(
      ({ id, url, media_type: mediaType, filename, size, unread }) => ({
        part: { type: "file", url, mediaType, filename, providerMetadata: { agents: { id, size, unread } } },
      }),
      ({ message }) => ({ error: message }),
    );
    if (chip.upload === upload) this.#settle(chip, outcome);
    else this.#discard(outcome);
  }

  #settle(chip, outcome) {
    const { filename: name, error } = Object.assign(chip, outcome, { upload: undefined });
    const said = this.ui.text(error ? "notAttached" : "attached", { name, error });
    this.ui.announce([said, ...unreadOf(chip.part)].join(" "));
    if (!this.obstacle) this.ui.retract("stillUploading");
    this.#render();
    if (this.#chips.includes(chip)) this.listener.progressed?.();
  }

  #remove(chip) {
    chip.upload = undefined;
    this.#discard(chip);
    this.chips = this.#chips.filter((other) => other !== chip);
    if (!this.obstacle) this.ui.retract("stillUploading", "removeRefused");
    (this.refs.attach ?? this.refs.input).focus();
    this.listener.removed();
  }

  #discard({ part }) {
    const id = locate(part?.url, this.api.url)?.id;
    if (id && !this.#spared.has(part.url)) this.api.detach(id).catch(() => {}); // the sweep removes an unsent file in time
  }

  #render() {
    const { tray } = this.refs;
    setChildren(tray, this.#chips.map((chip) => this.#show(chip)));
    tray.hidden = !this.#chips.length;
    this.listener.changed();
  }

  #show(chip) {
    const { ui } = this;
    const view = (chip.view ??= ui.piece("chip"));
    const path = locate(chip.part?.url, this.api.url)?.path;
    describe(ui, view, { ...chip, ...chip.part, path });
    if (!chip.part) setText(view.size, chip.error || ui.text("uploading"));
    view.element.dataset.state = chip.part ? "ready" : chip.error ? "refused" : "uploading";
    view.remove.setAttribute("aria-label", ui.text("removeFile", { name: chip.filename }));
    view.remove.onclick = () => this.#remove(chip);
    return view.element;
  }
}
