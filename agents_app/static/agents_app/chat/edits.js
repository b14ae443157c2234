import { filesOf } from "./attachments.js";
import { Editor } from "./editor.js";
import { keyOf } from "./sidebar.js";

/**
 * The questions that are being edited. An edit lasts until it is sent or cancelled: through a
 * change of chat and, in sessionStorage, through a reload.
 *
 * An edit is {parts, editor}. One that was sent and came back has the id of its entry in the
 * outbox as `returned`, and is `secret` if a guard refused it.
 */
export class Edits {
  #byConversation = new Map();

  /** `render()` shows a change at once. */
  constructor(app, render) {
    Object.assign(this, { app, render });
  }

  editorOf(message) {
    const edit = this.#open.get(message.id);
    if (edit && !edit.editor) {
      const { ui, api, config, conversation } = this.app;
      edit.editor = new Editor(ui, api, config, edit, {
        target: () => conversation,
        changed: () => edit.editor && this.#save(),
        send: (parts) => this.#send(message.id, parts),
        cancel: () => this.#cancel(message.id),
      });
      edit.editor.tray.spare(filesOf(message));
      edit.fresh = true;
    }
    return edit?.editor;
  }

  begin({ id, parts }) {
    this.#open.set(id, { parts, wantsFocus: true });
    this.#inPlace(id);
  }

  /** Take back an edit that was refused or withdrawn. Returns false for any other message. */
  takeBack({ id, parts, edit: returned }) {
    if (!returned) return false;
    if (this.#open.has(id)) return this.#open.get(id).returned === returned;
    const secret = this.app.outbox.get(returned)?.secret;
    this.#open.set(id, { parts, returned, secret, wantsFocus: !this.app.composer.text });
    this.#save();
    return true;
  }

  /** After each render. An edit whose question has gone moves to the message box. */
  attend() {
    const { session, composer, ui } = this.app;
    if (!session?.transcript.loaded) return;
    const { messages, active } = session.transcript;
    for (const [id, edit] of this.#open) {
      if (edit.fresh && edit.editor.element.isConnected) {
        edit.fresh = false;
        edit.editor.fit();
        if (edit.wantsFocus) edit.editor.focus();
      }
      if (active || messages.some((message) => message.id === id)) continue;
      this.#open.delete(id);
      this.#save();
      composer.restore(edit.editor ?? edit);
      ui.notify(ui.text("edit:moved"));
    }
  }

  #send(id, parts) {
    const { session, ui, scroller, composer } = this.app;
    if (session.closed) return;
    if (session.transcript.active) return ui.notify(ui.text("finishFirst"));
    ui.notify("");
    session.edit(id, parts);
    this.#close(id);
    this.render();
    scroller.follow();
    composer.focus();
  }

  #cancel(id) {
    this.#open.get(id).editor.tray.discardAll();
    this.#close(id);
    this.app.ui.retract("edit:empty", "finishFirst", "stillUploading", "removeRefused");
    this.#inPlace(id)?.querySelector('[data-ref="edit"]').focus();
  }

  #close(id) {
    const { returned } = this.#open.get(id);
    if (returned) this.app.outbox.remove(returned);
    this.#open.delete(id);
    this.#save();
  }

  /** Render, with the top of the question staying where it is. */
  #inPlace(id) {
    const element = this.app.messages.elementOf(id);
    if (element) this.app.scroller.keep(element, element.getBoundingClientRect().top);
    this.render();
    return element;
  }

  get #key() {
    const { config, conversation } = this.app;
    const scope = [config.socketUrl, config.user, config.tenant, conversation && keyOf(conversation)];
    return `agents-chat-edits:${JSON.stringify(scope)}`;
  }

  /** The open conversation's edits, by the id of the question. */
  get #open() {
    const key = this.#key;
    if (!this.#byConversation.has(key)) this.#byConversation.set(key, stored(key));
    return this.#byConversation.get(key);
  }

  #save() {
    const edits = [...this.#open]
      .filter(([, { secret }]) => !secret)
      .map(([id, { editor, parts, returned }]) => [id, { parts: editor?.parts ?? parts, returned }]);
    try {
      if (edits.length) sessionStorage.setItem(this.#key, JSON.stringify(edits));
      else sessionStorage.removeItem(this.#key);
    } catch {
      // Storage is full or forbidden, so they last only until a reload.
    }
  }
}

function stored(key) {
  try {
    return new Map(JSON.parse(sessionStorage.getItem(key)));
  } catch {
    return new Map();
  }
}
