import { everyMidnight, grouped } from "./date-groups.js";
import { setChildren, setText } from "./dom.js";
import { ListKeys } from "./list-keys.js";
import { Search } from "./search.js";

const PAGE = 50;
const MAX_PAGE = 200;

export function keyOf({ agent, name }) {
  return `${encodeURIComponent(agent)}/${encodeURIComponent(name)}`;
}

/** The list of conversations, which is a drawer on narrow screens. */
export class Sidebar {
  #conversations = [];
  #rows = new Map();
  #headings = new Map();
  #next = null;
  #paged = 0; // how many rows lie before #next
  #expanded = null; // the row whose buttons a touch screen shows, if not the open conversation's
  #current = "";
  #version = 0;
  #latest = null;

  /** The listener has navigate(conversation or null), deleted(conversation) and changed(). */
  constructor(ui, api, urlOf, listener) {
    Object.assign(this, { ui, api, urlOf, listener });
    const { refs } = ui;
    this.search = new Search(refs.search, api, () => this.#render());
    this.keys = new ListKeys(refs.conversations);
    everyMidnight(() => this.#render());
    document.addEventListener("visibilitychange", () => this.#render()); // timers stop during sleep
    refs.skip?.addEventListener("click", (event) => {
      event.preventDefault(); // a fragment would be a step in the page's history
      refs.scroller.focus();
    });
    refs.newChat.onclick = (event) => this.#follow(event, null);
    refs.moreConversations.onclick = () => {
      if (this.search.results) this.search.more();
      else this.#more().catch((error) => ui.notify(error.message));
    };
    refs.openSidebar.onclick = () => this.#setOpen(true);
    refs.closeSidebar.onclick = refs.scrim.onclick = () => this.#setOpen(false);
    refs.sidebar.addEventListener("keydown", ({ key }) => key === "Escape" && this.#setOpen(false));
    new ResizeObserver(() => refs.openSidebar.offsetParent || this.#setOpen(false)).observe(ui.root);
  }

  find(conversation) {
    const known = [...this.#conversations, ...(this.search.results ?? [])];
    return known.find((other) => keyOf(other) === keyOf(conversation));
  }

  /** Like find(), but reads further pages if it must. */
  async lookUp(conversation) {
    if (!this.find(conversation)) await this.refresh();
    while (!this.find(conversation) && this.#next) await this.#more();
    return this.find(conversation);
  }

  select(conversation) {
    this.#current = conversation ? keyOf(conversation) : "";
    this.#expanded = null;
    this.keys.reset();
    this.#render();
  }

  /** Returns whether it had news. */
  markSeen(conversation) {
    const listed = this.find(conversation);
    if (!listed?.unread) return false;
    listed.unread = false;
    this.#render();
    return true;
  }

  /** Resolves once the list is fresh, even if a later refresh is the one that brings it. */
  refresh() {
    return (this.#latest = this.#load(++this.#version));
  }

  async #load(version) {
    const known = this.#conversations.filter(({ pinned }) => !pinned);
    const limit = Math.min(MAX_PAGE, Math.max(PAGE, this.#paged));
    const { results, next } = await this.api.conversations(null, { limit });
    const pinned = next ? await this.#pinned() : [];
    if (version !== this.#version) return this.#latest;
    if (this.#paged > limit && limit < MAX_PAGE) return this.refresh(); // a page was added meanwhile
    // Rows beyond the largest page stay as they were read.
    const keeps = next && this.#paged > MAX_PAGE;
    const older = keeps ? known.filter((row) => new Date(row.active_at) <= new Date(results.at(-1).active_at)) : [];
    this.#conversations = merge(merge(results, pinned), older);
    if (!keeps) [this.#next, this.#paged] = [next, results.length];
    this.#render();
  }

  async #pinned(cursor = null) {
    const { results, next } = await this.api.conversations(cursor, { pinned: true, limit: MAX_PAGE });
    return next ? [...results, ...(await this.#pinned(next))] : results;
  }

  async #more() {
    const { results, next } = await this.api.conversations(this.#next);
    const before = this.#conversations.length;
    this.#conversations = merge(this.#conversations, results);
    this.#next = next;
    this.#paged += results.length;
    const leaving = this.ui.refs.moreConversations === document.activeElement;
    this.#render();
    if (leaving) this.#rows.get(this.#conversations[before]?.id)?.link.focus();
  }

  #render() {
    const { refs } = this.ui;
    const { results, next, error } = this.search;
    const shown = results ?? this.#conversations;
    this.#rows = new Map(shown.map((item) => [item.id, this.#row(item)]));
    const groups = results ? new Map() : grouped(this.ui, shown);
    this.#headings = new Map([...groups.keys()].map((text) => [text, this.#heading(text)]));
    const elements = (items) => items.map(({ id }) => this.#rows.get(id).element);
    const sections = [...groups].flatMap(([text, items]) => [this.#headings.get(text), ...elements(items)]);
    const focused = document.activeElement;
    setChildren(refs.conversations, results ? elements(results) : sections);
    if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row has moved
    this.keys.update();
    const others = this.#conversations.filter((row) => keyOf(row) !== this.#current);
    const news = others.some((row) => row.unread || row.needs_decision);
    refs.openSidebar.toggleAttribute("data-news", news);
    refs.openSidebar.title = news ? this.ui.text("otherNews") : "";
    refs.noConversations.hidden = Boolean(results) || shown.length > 0 || !this.#version;
    refs.moreConversations.hidden = !(results ? next : this.#next);
    refs.recent.hidden = Boolean(results);
    const found = this.ui.text(shown.length ? "matches" : "noMatches", { count: shown.length });
    setText(refs.found, results ? error || found : "");
    this.listener.changed();
  }

  #heading(text) {
    if (this.#headings.has(text)) return this.#headings.get(text);
    const item = document.createElement("li");
    item.appendChild(document.createElement("h3")).append(text);
    return item;
  }

  #row(conversation) {
    const row = this.#rows.get(conversation.id) ?? this.ui.piece("conversation");
    const title = conversation.title || this.ui.text("untitled");
    setText(row.title, title);
    setText(row.snippet, conversation.snippet ?? "");
    row.link.href = this.urlOf(keyOf(conversation));
    row.link.setAttribute("aria-current", keyOf(conversation) === this.#current && "page");
    row.link.onclick = (event) => this.#follow(event, conversation);
    row.rename.setAttribute("aria-label", this.ui.text("rename", { title }));
    row.rename.onclick = () => this.#rename(conversation);
    row.export.setAttribute("aria-label", this.ui.text("export", { title }));
    row.export.onclick = () => this.#export(conversation);
    row.remove.setAttribute("aria-label", this.ui.text("delete", { title }));
    row.remove.onclick = () => this.#delete(conversation);
    if (row.pin) this.#showMarks(row, conversation, title); // a site's own template may lack them
    return row;
  }

  #showMarks(row, conversation, title) {
    const { ui } = this;
    const { id, pinned, unread, needs_decision } = conversation;
    const current = keyOf(conversation) === this.#current;
    row.unread.hidden = !unread || current;
    setText(row.decision, needs_decision ? ui.text("needsDecision") : "");
    row.element.toggleAttribute("data-pinned", pinned);
    row.pin.title = ui.text(pinned ? "unpin:short" : "pin:short");
    row.pin.setAttribute("aria-label", ui.text(pinned ? "unpin" : "pin", { title }));
    row.pin.onclick = () => this.#pin(id, !pinned).catch((error) => this.#fail(error));
    const expanded = this.#expanded === null ? current : this.#expanded === id;
    row.actions.setAttribute("aria-label", ui.text("actions", { title }));
    row.actions.setAttribute("aria-expanded", expanded);
    row.actions.onclick = () => {
      this.#expanded = expanded ? "" : id;
      this.#render();
    };
  }

  async #pin(id, pinned) {
    await this.api.pin(id, pinned);
    this.#changed(id, { pinned });
    this.#rows.get(id)?.element.scrollIntoView({ block: "nearest" });
  }

  /** The drawer would hide the reason. */
  #fail(error) {
    this.#setOpen(false);
    this.ui.notify(error.message);
  }

  /** Show at once what the server has stored. A list that is on its way may be older. */
  #changed(id, fields) {
    for (const row of [...this.#conversations, ...(this.search.results ?? [])]) {
      if (row.id === id) Object.assign(row, fields);
    }
    this.#render();
    this.refresh().catch(() => {});
  }

  #follow(event, conversation) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    this.#setOpen(false);
    this.listener.navigate(conversation);
  }

  #rename(conversation) {
    const dialog = this.ui.refs.renameDialog;
    const input = dialog.querySelector("input");
    input.value = conversation.title;
    ask(this.ui, dialog, async () => {
      const { title } = await this.api.rename(conversation.id, input.value);
      this.#changed(conversation.id, { title });
    });
    input.select();
  }

  #export({ id, title }) {
    const { exportDialog, exportedTitle } = this.ui.refs;
    setText(exportedTitle, title);
    for (const link of exportDialog.querySelectorAll("[data-format]")) {
      link.href = this.api.exportUrl(id, link.dataset.format);
      link.onclick = () => exportDialog.close();
    }
    exportDialog.showModal();
  }

  #delete(conversation) {
    const { deleteDialog, doomedTitle } = this.ui.refs;
    setText(doomedTitle, conversation.title);
    ask(this.ui, deleteDialog, async () => {
      await this.api.remove(conversation.id);
      const stays = ({ id }) => id !== conversation.id;
      this.#conversations = this.#conversations.filter(stays);
      this.search.results &&= this.search.results.filter(stays);
      this.refresh().catch(() => {});
      deleteDialog.close();
      this.ui.refs.newChat.focus();
      this.#render();
      this.listener.deleted(conversation);
    });
  }

  #setOpen(open) {
    const { refs, root } = this.ui;
    if (open === refs.main.inert) return;
    root.toggleAttribute("data-drawer-open", open);
    refs.main.inert = open;
    refs.openSidebar.setAttribute("aria-expanded", open);
    (open ? refs.closeSidebar : refs.openSidebar).focus();
  }
}

function merge(first, second) {
  const ids = new Set(first.map(({ id }) => id));
  return [...first, ...second.filter(({ id }) => !ids.has(id))];
}

/** Show a dialog, which stays open with the reason if `action` fails. */
export function ask(ui, dialog, action) {
  const form = dialog.querySelector("form");
  const problem = dialog.querySelector("[role=alert]");
  let busy = false;
  const setBusy = (value) => form.setAttribute("aria-busy", (busy = value));
  const submit = async (event) => {
    event.preventDefault();
    if (busy) return;
    setBusy(true);
    problem.hidden = true;
    const failure = await action().then(() => null, (error) => error);
    // The user may have closed it meanwhile, or opened it for something else.
    if (!dialog.open || form.onsubmit !== submit) return void (failure && ui.notify(failure.message));
    setBusy(false);
    if (!failure) return dialog.close();
    setText(problem, failure.message);
    problem.hidden = false;
  };
  setBusy(false);
  problem.hidden = true;
  form.elements.cancel.onclick = () => dialog.close();
  form.onsubmit = submit;
  dialog.showModal();
}
