/** Moves between the versions of a message, and copies a conversation up to one. */
export class Versions {
  #move; // the change of version that this tab has asked for, until it is on screen
  #forking = false;

  /** The listener has showOlder() and navigate(conversation). */
  constructor(app, listener) {
    Object.assign(this, { app, listener });
  }

  async show(message, step, arrow) {
    const { session, ui } = this.app;
    const { messages, active } = session.transcript;
    if (active) return ui.notify(ui.text("finishFirst"));
    if (this.#move?.session === session && this.#move.asking) return;
    // Versions may differ in id and role, but all follow the same message.
    const at = messages.findIndex(({ id }) => id === message.id);
    const move = (this.#move = {
      session,
      from: message.id,
      after: messages[at - 1]?.id,
      index: message.versions.index + step,
      arrow: arrow.dataset.ref,
      top: arrow.getBoundingClientRect().top,
      asking: true,
    });
    ui.notify("");
    try {
      if (!(await session.showVersion(message.id, move.index))) throw new Error(ui.text("unreachable"));
    } catch (error) {
      this.#giveUp(move, error);
    }
    move.asking = false;
  }

  /** After each render: put the focus on the new version's arrow, and that where the old one was. */
  attend() {
    const move = this.#move;
    const { session, messages: list, scroller, ui } = this.app;
    if (!move || move.session !== session || move.loading) return;
    const { messages, hasOlder } = session.transcript;
    if (messages.some(({ id, versions }) => id === move.from && versions?.index !== move.index)) return;
    const at = messages.findIndex(({ id }) => id === move.after);
    if (at < 0 && hasOlder) return void this.#loadOlder(move); // much has followed this version
    this.#move = undefined;
    const message = messages.slice(at + 1).find(({ versions }) => versions);
    const arrow = message && list.elementOf(message.id)?.querySelector(`.ac-versions [data-ref="${move.arrow}"]`);
    if (!arrow) return;
    arrow.focus({ preventScroll: true });
    scroller.keep(arrow, move.top);
    ui.announce(arrow.parentElement.ariaLabel);
  }

  async #loadOlder(move) {
    const { transcript } = move.session;
    const held = transcript.messages;
    move.loading = true;
    await this.listener.showOlder().catch((error) => this.#giveUp(move, error));
    move.loading = false;
    if (transcript.messages === held) this.#giveUp(move);
    this.attend();
  }

  #giveUp(move, error) {
    if (this.#move === move) this.#move = undefined;
    if (error && move.session === this.app.session) this.app.ui.notify(error.message);
  }

  async fork(message) {
    const { api, config, conversation, sidebar, ui } = this.app;
    if (this.#forking) return;
    this.#forking = true;
    try {
      const listed = await sidebar.lookUp(conversation);
      if (!listed) throw new Error(ui.text("unreachable"));
      const wanted = [...ui.text("copyOf", { title: listed.title || ui.text("untitled") })];
      const { agent, name, title } = await api.copy(listed.id, message.id, wanted.slice(0, config.maxTitleChars).join(""));
      if (conversation === this.app.conversation) this.listener.navigate({ agent, name, title });
      ui.announce(ui.text("forked"));
    } catch (error) {
      ui.notify(error.message);
    } finally {
      this.#forking = false;
    }
  }
}
