import { attachmentList } from "./attachments.js";
import { setChildren, setText } from "./dom.js";
import { feedbackView } from "./feedback.js";
import { handOverView, isByPerson, personView } from "./hand-over.js";
import { messageActions, plainActions } from "./message-actions.js";
import { textOf } from "./partial-answer.js";
import { partList } from "./parts.js";
import { waitView } from "./waits.js";

/** Shows a transcript's rows. An answer keeps its elements when it goes from live to stored. */
export class MessageList {
  #views = new Map();
  #rows = [];

  /**
   * The actions are regenerate(), cancel(turn), decide(toolCallId, approved, reason, answers),
   * rate(messageId, score, comment), edit(message), showVersion(message, step, arrow) and, if
   * `canFork`, fork(message). The look-ups are editorOf(message),
   * decision(toolCallId), child(toolCallId), surfaced(part), filesUrl(),
   * locate(url) and summary(id).
   */
  constructor(ui, actions) {
    this.ui = ui;
    this.actions = actions;
  }

  show(rows, revision) {
    const views = new Map();
    for (const row of rows) {
      const view = this.#views.get(row.key) ?? viewOf(row)(this.ui, this.actions);
      view.update(row, revision);
      views.set(row.key, view);
    }
    this.#views = views;
    setChildren(this.ui.refs.messages, Array.from(views.values(), (view) => view.element));
    this.#rows = rows;
  }

  elementOf(messageId) {
    const row = this.#rows.find(({ message }) => message?.id === messageId);
    return row && this.#views.get(row.key).element;
  }
}

function viewOf({ message, handOver }) {
  if (handOver) return handOverView;
  if (isByPerson(message)) return personView;
  const { role, metadata } = message;
  if (role !== "user") return answerView;
  return ["agent-tool", "schedule"].includes(metadata?.source) ? reportView : questionView;
}

/** A sub-agent's report or a scheduled message has the user's role, but was not typed here. */
function reportView(ui, actions) {
  const view = ui.piece("report");
  const element = Object.assign(document.createElement("div"), { className: "ac-message" });
  element.append(view.element);
  const bar = plainActions(ui, actions, element);

  function update({ message }) {
    const { source, agent } = message.metadata;
    const label = source === "schedule" ? ui.text("scheduled") : ui.text("report", { agent });
    setText(view.label, label);
    setText(view.text, textOf(message));
    bar.update(message);
    bar.element.hidden = !message.versions; // the arrows are the only way back
  }

  return { element, update };
}

function questionView(ui, actions) {
  const view = ui.piece("user");
  const files = attachmentList(ui, actions, view.files);
  const bar = plainActions(ui, actions, view.element);
  let shownEditor;

  function update({ message, queued, waiting }) {
    const text = textOf(message);
    setText(view.text, text);
    files.update(message);
    bar.update(message);
    const editor = message.createdAt && !queued ? actions.editorOf(message) : undefined;
    if (editor !== shownEditor) {
      shownEditor?.element.remove();
      if (editor) view.element.prepend(editor.element);
      shownEditor = editor;
    }
    view.text.hidden = !text || Boolean(editor);
    if (editor) view.files.hidden = true;
    bar.element.hidden = Boolean(editor || queued);
    bar.edit.hidden = !message.createdAt;
    bar.edit.onclick = () => actions.edit(message);
    setText(view.waiting, queued ? ui.text(waiting) : "");
    view.element.classList.toggle("ac-not-sent", Boolean(waiting?.startsWith("unsent")));
    view.element.classList.toggle("ac-queued", Boolean(queued));
    view.queued.hidden = !queued;
    view.withdraw.hidden = waiting === "unsent:withdrawn";
    view.withdraw.onclick = () => actions.cancel(queued);
  }

  return { element: view.element, update };
}

function answerView(ui, actions) {
  const view = ui.piece("assistant");
  const parts = partList(ui, actions, view.parts);
  const feedback = feedbackView(ui, actions, view);
  const bar = messageActions(ui, actions, view.actions);
  const waiting = waitView(ui, view, actions.retriesSilence);
  let shown;
  let shownRevision;
  view.retry.onclick = view.regenerate.onclick = () => actions.regenerate();
  view.copy.onclick = () => ui.copy(textOf(shown), view.copy);

  function update({ message, live = false, activity, wait, repeatable, failure, restored }, revision) {
    if (message !== shown || revision !== shownRevision) parts.update(message.parts);
    [shown, shownRevision] = [message, revision];
    const failed = message.metadata?.outcome === "error";
    const note = noteOn(message);
    view.element.setAttribute("aria-busy", live && activity !== "waiting");
    view.working.hidden = activity !== "answering";
    view.compacting.hidden = activity !== "compacting";
    view.recovering.hidden = activity !== "recovering";
    waiting.update(wait);
    let error = failed ? message.metadata.error || ui.text("failed") : "";
    if (failure) error = restored && !failed ? ui.text("notReplaced", { failure }) : failure;
    view.failure.hidden = !error;
    setText(view.error, error);
    view.retry.hidden = !repeatable;
    view.regenerate.hidden = !repeatable || failed;
    view.actions.hidden = live || Boolean(error && !message.parts.length && !message.versions);
    bar.update(message);
    feedback.update(message);
    view.copy.hidden = !message.parts.some((part) => part.type === "text");
    view.note.hidden = !note;
    setText(view.note, note && ui.text(note));
  }

  return { element: view.element, update };
}

// Stored answers hold each provider's own word for the length limit.
const FINISH_NOTES = new Map([
  ["length", "cutShort"],
  ["max_tokens", "cutShort"],
  ["model_length", "cutShort"],
  ["content_filter", "filtered"],
  ["steered", "steered"],
  ["handed_over", "handedOver"],
]);

/** The key of the text that says why an answer is not whole, if it is not. */
export function cutNote({ metadata }) {
  return metadata?.outcome === "aborted" ? "stopped" : FINISH_NOTES.get(metadata?.finishReason);
}

function noteOn(message) {
  return cutNote(message) ?? (message.parts.length ? "" : "unanswered");
}
