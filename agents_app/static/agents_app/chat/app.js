import { Api, VisitorApi } from "./api.js";
import { locate } from "./attachments.js";
import { BackgroundRequests } from "./background-requests.js";
import { Bubble } from "./bubble.js";
import { Composer } from "./composer.js";
import { CANCEL, DECISION } from "./deliveries.js";
import { newId, setText } from "./dom.js";
import { Edits } from "./edits.js";
import { Drafts } from "./drafts.js";
import { textOf } from "./partial-answer.js";
import { Host } from "./host.js";
import { ListWatch } from "./list-watch.js";
import { Match } from "./match.js";
import { showAuthorisations } from "./mcp-notice.js";
import { Memories } from "./memories.js";
import { cutNote, MessageList } from "./messages.js";
import { Outbox } from "./outbox.js";
import { Reminders } from "./reminders.js";
import { Scroller } from "./scroller.js";
import { Session } from "./session.js";
import { ask, keyOf, Sidebar } from "./sidebar.js";
import { Suggestions } from "./suggestions.js";
import { SignIn } from "./sign-in.js";
import { titleOf } from "./tool-card.js";
import { isRepeat } from "./transcript.js";
import { Ui } from "./ui.js";
import { Unsent } from "./unsent.js";
import { Versions } from "./versions.js";

/** Wires the pieces together, and knows which conversation is open. */
export class App {
  conversation = null;
  session = null;
  #nextName = newId(); // of the new chat, which files are uploaded to before it is opened
  #frame = 0;
  #activity = "";
  #announced = new Set(); // approval requests
  #tools = new Map();
  #taggedAgent;
  #begun = ""; // the key of the conversation that this tab began last
  #sought = null; // the session whose empty conversation has been looked for in the list
  #missing = null; // that session, if it was not there
  #beginning = false; // a visitor's first message is waiting for their session

  constructor(root) {
    this.config = JSON.parse(root.querySelector('script[type="application/json"]').textContent);
    this.#taggedAgent = this.config.conversation?.agent;
    this.ownsPage = "wholePage" in root.dataset;
    this.siteTitle = document.title;
    const ui = (this.ui = new Ui(root));
    if (!this.config.invitation) {
      this.signIn = new SignIn(ui, this.config, {
        changed: () => this.#signInChanged(),
        returned: () => this.#signedInAgain(),
      });
    }
    this.drafts = new Drafts(this.config, ui.text("attachAgain"));
    const Routes = this.config.invitation ? VisitorApi : Api;
    this.api = new Routes(this.config.visitorUrl ?? this.config.apiUrl, this.signIn, (key) => ui.text(key), this.config.tenant);
    this.host = root.chat = new Host(this.#tools, () => this.session);
    this.scroller = new Scroller(ui.refs);
    this.composer = new Composer(ui, this.api, this.config, {
      send: (message, steering) => this.#send(message, steering),
      target: () => this.#target,
      stop: () => this.#cancel(this.session.transcript.active),
      emptied: () => this.unsent.release(),
      edited: () => this.#saveDraft(),
    });
    this.outbox = new Outbox(this.config);
    const scope = { urlOf: (key) => this.#urlOf(key), everywhere: !("embedded" in root.dataset) };
    this.unsent = new Unsent(ui, this.outbox, scope, {
      connect: (conversation) => this.#connectUnseen(conversation),
      navigate: (conversation) => this.#navigate(conversation),
      restore: (message) => this.edits.takeBack(message) || this.composer.restore(message),
    });
    this.edits = new Edits(this, () => this.#render());
    this.versions = new Versions(this, {
      showOlder: () => this.#showOlder(),
      navigate: (conversation) => this.#navigate(conversation),
    });
    this.messages = new MessageList(ui, {
      regenerate: () => this.#regenerate(),
      edit: (message) => this.edits.begin(message),
      editorOf: (message) => this.edits.editorOf(message),
      showVersion: (...move) => this.versions.show(...move),
      fork: (message) => this.versions.fork(message),
      canFork: scope.everywhere && !this.config.invitation, // an embedded chat shows one conversation
      cancel: (turn) => this.#cancel(turn),
      decide: (...decision) => this.#decide(...decision),
      rate: (...rating) => this.#rate(...rating),
      decision: (toolCallId) => this.session.transcript.decisions.get(toolCallId),
      child: (toolCallId) => this.session.transcript.children.ofCall(toolCallId),
      filesUrl: () => this.#filesUrl(),
      locate: (url) => this.#locate(url),
      contentUrl: (id) => `${this.api.url}attachments/${id}/content/`,
      summary: (id) => this.#summary(id),
      retriesSilence: () => this.#targetAgent?.retriesSilence,
      surfaced: (part) => this.session.transcript.surfaced(part) ?? this.requests.copyOf(part),
    });
    this.requests = new BackgroundRequests(ui, this.messages.actions);
    this.match = new Match(this, () => this.#showOlder());
    this.sidebar = new Sidebar(ui, this.api, scope.urlOf, {
      navigate: (conversation) => {
        this.#navigate(conversation);
        this.match.seek(conversation);
      },
      deleted: (gone) => {
        this.unsent.discard(keyOf(gone));
        if (keyOf(gone) === this.#begun) this.#begun = "";
        if (keyOf(gone) === this.#key) this.composer.contents = {};
        this.drafts.remove(keyOf(gone));
        if (keyOf(gone) === this.#key) this.#navigate(null);
      },
      changed: () => this.#renderSoon(),
    });
    this.listWatch = new ListWatch(this.config, () => {
      this.sidebar.search.reload();
      return this.sidebar.refresh();
    }, () => this.signIn.check(false));
    ui.refs.picker?.addEventListener("change", () => this.composer.tray.retarget());
    ui.refs.picker?.addEventListener("change", () => this.#renderHeader());
    if (ui.refs.suggestions) this.suggestions = new Suggestions(ui, this.composer);
    if (ui.refs.openReminders) {
      this.reminders = new Reminders(ui, this.api, this.config, !scope.everywhere);
    }
    ui.refs.picker?.addEventListener("change", () => this.#saveDraft());
    if (ui.refs.openMemories) {
      const memories = new Memories(ui, this.api);
      ui.refs.openMemories.onclick = () => memories.open(this.#targetAgent);
    }
    ui.refs.clear.onclick = () => ask(ui, ui.refs.clearDialog, () => this.#clear());
    ui.refs.older.onclick = () => this.#showOlder().catch((error) => ui.notify(error.message));
    addEventListener("beforeunload", (event) => {
      if (this.session?.stalled || this.unsent.stalled) event.preventDefault();
    });
    // A tab that has been closed meanwhile may have left something.
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) return;
      this.session?.adopt();
      this.unsent.attend(this.#key);
      this.#renderSoon();
    });
    if (this.ownsPage) {
      history.replaceState(this.config.conversation, "");
      addEventListener("popstate", ({ state }) => this.#open(state));
    }
    if (ui.refs.minimise) {
      this.bubble = new Bubble(root.closest(".agents-bubble"), ui.refs.minimise, () => this.#shown());
    }
    this.conversation = this.config.conversation;
    const early = this.composer.text; // typed before this ran
    this.#showDraft();
    this.composer.text = [this.composer.text, early].filter(Boolean).join("\n\n");
    this.#open(this.conversation);
    this.sidebar.refresh().catch((error) => ui.notify(error.message));
    // If this fails, sending asks again and says why.
    if (this.config.invitation) this.#visit(false).catch(() => {});
  }

  /** The page is the same for every visitor, and nothing is stored for one until they write. */
  async #visit(begin) {
    const { visitor, started } = await this.api.visit(this.conversation, this.config.invitation, begin);
    if (this.session || !(begin || started)) return;
    this.config.user = visitor;
    this.outbox = this.unsent.outbox = new Outbox(this.config);
    this.#open(this.conversation);
  }

  async #begin() {
    if (this.#beginning) return;
    this.#beginning = true;
    try {
      await this.#visit(true);
      this.ui.refs.composer.requestSubmit();
    } catch (error) {
      this.ui.notify(error.message);
    } finally {
      this.#beginning = false;
    }
  }

  /** What was hidden had no size. */
  #shown() {
    this.composer.text = this.composer.text;
    this.scroller.follow();
    this.composer.focus();
    this.#renderSoon();
  }

  get #key() {
    return this.conversation ? keyOf(this.conversation) : "";
  }

  /** The conversation that the next message goes to. */
  get #target() {
    if (this.conversation) return this.conversation;
    return { agent: new FormData(this.ui.refs.picker).get("agent"), name: this.#nextName };
  }

  get #targetAgent() {
    return this.config.agents.find(({ slug }) => slug === this.#target.agent);
  }

  #navigate(conversation) {
    if ((conversation ? keyOf(conversation) : "") === this.#key) return this.composer.focus();
    this.#open(conversation);
    if (!this.ownsPage) return;
    history.pushState(conversation, "", this.#urlOf(this.#key));
  }

  #urlOf(key) {
    return this.config.pageUrl + (key && `${key}/`) + this.config.pageQuery;
  }

  #open(conversation) {
    this.drafts.hold(this.#key, this.composer.contents);
    this.session?.close();
    this.conversation = conversation;
    this.session = conversation && this.config.user ? this.#connect() : null;
    this.#showDraft();
    this.ui.notify("");
    this.unsent.attend(this.#key);
    showAuthorisations(this.ui, {});
    this.sidebar.select(conversation);
    this.#render();
    if (conversation) this.scroller.follow();
    else this.scroller.rewind();
    if (this.ownsPage) this.composer.focus();
    this.#tellHost("state", undefined);
  }

  #showDraft() {
    const draft = this.#stranger ? {} : this.drafts.get(this.#key);
    // The files of a new chat belong to the agent and the name that they were uploaded to.
    if (!this.conversation && draft.target) {
      for (const choice of this.ui.refs.picker?.querySelectorAll("input") ?? []) {
        if (choice.value === draft.target.agent) choice.checked = true;
      }
      if (draft.chips.length) this.#nextName = draft.target.name;
    }
    this.composer.contents = draft;
  }

  /** A message that was given back becomes part of the draft when the user changes it. */
  #saveDraft() {
    if (this.#stranger || this.unsent.holdsSecret) return;
    if (this.drafts.save(this.#key, this.composer.contents, this.#target)) this.unsent.release();
  }

  /** Whether another user has signed in since the page was loaded. */
  get #stranger() {
    return this.signIn?.problem === "someoneElse";
  }

  #signInChanged() {
    if (this.#stranger) {
      this.drafts.hold(this.#key, this.composer.contents);
      this.composer.contents = {};
    }
    this.ui.notify("");
    this.#renderSoon();
  }

  #signedInAgain() {
    if (this.composer.empty) this.#showDraft();
    if (this.session?.closed) this.session = this.#connect();
    this.unsent.reconnect();
    this.sidebar.refresh().catch(() => {});
  }

  #connect() {
    const { ui } = this;
    return this.#sessionOf(this.conversation, this.#tools, {
      ended: (frame, answer) => this.#announceEnding(frame, answer),
      stateChanged: () => this.#tellHost("state", this.host.state),
      stateRefused: (reason) => this.#tellHost("stateerror", reason),
      serversChanged: (servers) => showAuthorisations(ui, servers),
      decisionRefused() {}, // its card says why
      refused: (reason, signedOut) => {
        if (signedOut && this.signIn) this.signIn.ended(this.session.transcript.loaded);
        else ui.notify(ui.text("reload", { reason: reason || ui.text("closed") }));
      },
    });
  }

  /** Only to send what is left of a conversation that is not open. */
  #connectUnseen(conversation) {
    const unheard = ["ended", "stateChanged", "stateRefused", "serversChanged", "refused"];
    return this.#sessionOf(conversation, new Map(), {
      ...Object.fromEntries(unheard.map((name) => [name, () => {}])),
      decisionRefused: (reason) => this.ui.notify(reason),
    });
  }

  #sessionOf(conversation, tools, listener) {
    const { agent, name } = conversation;
    const url = new URL(`${this.config.socketUrl}${keyOf(conversation)}`, location);
    url.protocol = url.protocol.replace("http", "ws");
    const { user, tenant, language } = this.config;
    const zone = Intl.DateTimeFormat().resolvedOptions().timeZone ?? "";
    url.search = new URLSearchParams({ view: "page", user, tenant, language, time_zone: zone });
    if (this.config.invitation) url.searchParams.set("invitation", this.config.invitation);
    else url.searchParams.set("list", 1);
    // The tag's context is good for the tag's agent alone.
    const signed = agent === this.#taggedAgent ? this.config.signedContext : null;
    const contexts = () => ({ context: this.host.context, signedContext: signed ?? undefined });
    const settings = { url, conversation: { agent, name }, outbox: this.outbox, tools, contexts };
    return new Session(settings, {
      changed: () => this.#renderSoon(),
      synced: () => this.listWatch.changed(),
      listChanged: () => this.listWatch.changed(),
      returned: () => this.unsent.restore(),
      problem: (text) => this.ui.notify(text),
      ...listener,
    });
  }

  #send({ text, files }, steering) {
    const [size, limit] = [[...text].length, this.config.maxMessageChars];
    if (this.session?.closed || this.signIn?.problem) return false;
    if (size > limit) {
      this.ui.notify(this.ui.text("tooLong", { size, limit }));
      return false;
    }
    if (!this.config.user) {
      this.#begin();
      return false;
    }
    this.drafts.remove(this.#key);
    if (!this.session) {
      this.composer.contents = {};
      this.#navigate(this.#target);
      this.#nextName = newId();
      this.#begun = this.#key;
    }
    this.ui.notify("");
    this.session.ask([...files, ...(text.trim() ? [{ type: "text", text }] : [])], steering);
    this.unsent.release();
    this.scroller.follow();
    return true;
  }

  #regenerate() {
    this.session.regenerate();
    this.scroller.follow();
    this.composer.focus();
  }

  #cancel(turn) {
    if (turn) this.session.cancel(turn);
    this.composer.focus();
  }

  #decide(toolCallId, ...decision) {
    const { session, ui } = this;
    if (session.decide(toolCallId, ...decision)) ui.announce(ui.text("approval:sending"));
    else if (!this.signIn?.problem) ui.notify(ui.text("reload", { reason: ui.text("closed") }));
    this.#render();
  }

  async #rate(messageId, score, comment) {
    if (!(await this.session.rate(messageId, score, comment))) throw new Error(this.ui.text("unreachable"));
    this.#render();
  }

  async #clear() {
    if (!(await this.session.clear())) throw new Error(this.ui.text("unreachable"));
    this.ui.refs.clearDialog.close();
    this.ui.announce(this.ui.text("cleared"));
    this.composer.focus();
  }

  #tellHost(type, detail) {
    this.host.dispatchEvent(new CustomEvent(type, { detail }));
  }

  async #showOlder() {
    const { transcript } = this.session;
    const first = transcript.messages[0].id;
    const listed = await this.sidebar.lookUp(this.conversation);
    if (!listed) return;
    const { results, next } = await this.api.messagesBefore(listed.id, first);
    if (transcript.messages[0]?.id !== first) return;
    transcript.addOlder(results.reverse(), Boolean(next));
    this.scroller.holding(() => this.#render());
    if (!next) this.ui.refs.scroller.focus();
  }

  /** A message names a file by its REST route, and a visitor has another. */
  #locate(url) {
    const found = locate(url, this.config.apiUrl);
    return found && { ...found, path: found.path.replace(this.config.apiUrl, this.api.url) };
  }

  async #filesUrl() {
    if (this.config.invitation) return `${this.api.url}files/`;
    const listed = await this.sidebar.lookUp(this.conversation);
    return listed && `${this.api.url}conversations/${listed.id}/files/`;
  }

  async #summary(id) {
    const listed = await this.sidebar.lookUp(this.conversation);
    return listed && (await this.api.compaction(listed.id, id))?.summary;
  }

  #renderSoon() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#render();
    });
  }

  #render() {
    const { refs } = this.ui;
    const transcript = this.session?.transcript;
    const rows = transcript?.rows(this.session.stalled || this.session.closed) ?? [];
    this.requests.show(transcript);
    this.messages.show(rows, transcript?.revision);
    refs.clear.hidden = !rows.length;
    refs.welcome.hidden = rows.length > 0 || transcript?.loaded === false;
    if (refs.picker) refs.picker.hidden = Boolean(this.conversation);
    refs.older.hidden = !transcript?.hasOlder;
    refs.offline.hidden = !this.session?.offline;
    this.unsent.show(this.#waiting, (conversation) => this.sidebar.find(conversation)?.title);
    const activity = rows.find((row) => row.activity)?.activity ?? "";
    this.composer.activity = activity;
    if (this.signIn?.problem) this.ui.retract("signedOut", "someoneElse"); // its own banner says so
    const closed = Boolean(this.session?.closed || this.signIn?.problem);
    refs.input.disabled = closed || !this.config.agents.length;
    if (closed) refs.send.disabled = true;
    if (refs.attach) refs.attach.disabled = closed;
    if (transcript?.loaded) {
      this.bubble?.notice(transcript.messages.findLast(({ role }) => role === "assistant")?.id);
    }
    this.#renderHeader();
    this.#announceActivity(activity);
    this.#announceRequests(transcript?.requests ?? []);
    this.match.attend();
    this.edits.attend();
    this.versions.attend();
    this.#attendToList(rows.length > 0);
  }

  #attendToList(hasMessages) {
    const { session, conversation, ui } = this;
    const live = Boolean(session && !session.closed);
    this.listWatch.listening = !live && !this.signIn?.problem && !("embedded" in ui.root.dataset) && !this.config.invitation;
    const loaded = live && !session.offline && session.transcript.loaded;
    const inView = !document.hidden && ui.refs.scroller.offsetParent;
    if (loaded && inView && this.sidebar.markSeen(conversation)) session.socket.send({ type: "agents_seen" });
    if (hasMessages) [this.#sought, this.#missing] = [session, null];
    if (loaded && this.ownsPage && this.#sought !== session && this.#key !== this.#begun) {
      this.#sought = session;
      this.sidebar.lookUp(conversation).then((listed) => {
        if (!listed && !session.transcript.messages.length) this.#missing = session;
        this.#renderSoon();
      }, () => {});
    }
    if (ui.refs.missing) ui.refs.missing.hidden = !session || this.#missing !== session;
  }

  /** The key of the text about what has not reached the server, if anything. */
  get #waiting() {
    if (!this.session?.stalled) return "";
    const { deliveries, transcript } = this.session;
    if (deliveries.find(CANCEL, {})) return "unsent:stop";
    if (deliveries.find(DECISION, {})) return "unsent:decision";
    if (transcript.turns.some((turn) => turn.unconfirmed && isRepeat(turn))) return "unsent:regenerate";
    return "";
  }

  #renderHeader() {
    const { conversation, ui } = this;
    const title = conversation && (this.sidebar.find(conversation) ?? conversation).title;
    const agent = this.config.agents.find(({ slug }) => slug === conversation?.agent);
    const byAgent = Boolean(this.bubble || this.config.invitation);
    setText(ui.refs.title, (byAgent ? agent?.name : title) || ui.text("newChat"));
    setText(ui.refs.agentName, agent?.name ?? "");
    ui.refs.agentName.hidden = !agent || byAgent;
    this.suggestions?.show(ui.refs.welcome.hidden ? undefined : this.#targetAgent);
    this.reminders?.offer(this.#targetAgent);
    if (ui.refs.openMemories) ui.refs.openMemories.hidden = !this.#targetAgent?.remembers;
    if (ui.refs.demo) ui.refs.demo.hidden = this.config.ownModels.includes(this.#targetAgent?.slug);
    const tabTitle = title ? `${title} · ${this.siteTitle}` : this.siteTitle;
    if (this.ownsPage && document.title !== tabTitle) document.title = tabTitle;
  }

  // A screen reader hears that an answer has begun, and then all of it once: never token by token.
  #announceActivity(activity) {
    if (activity && activity !== this.#activity) this.ui.announce(this.ui.text(activity));
    this.#activity = activity;
  }

  #announceRequests(requests) {
    const fresh = requests.filter(({ toolCallId }) => !this.#announced.has(toolCallId));
    if (!fresh.length) return;
    this.bubble?.alert();
    for (const { toolCallId } of fresh) this.#announced.add(toolCallId);
    this.ui.announce(this.ui.text("approval:label", { name: fresh.map(titleOf).join(", ") }));
  }

  #announceEnding(frame, answer) {
    const { ui } = this;
    if (frame.error) ui.announce(frame.body || ui.text("failed"));
    else if (frame.outcome === "aborted") ui.announce(ui.text("stopped"));
    else ui.announce([textOf(answer), ui.text(cutNote(answer) ?? "")].filter(Boolean).join("\n"));
  }
}
