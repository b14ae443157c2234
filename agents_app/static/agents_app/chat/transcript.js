import { filesOf } from "./attachments.js";
import { Children } from "./children.js";
import { isByPerson } from "./hand-over.js";
import { PartialAnswer, isSettled, textOf, withCall } from "./partial-answer.js";
import { parseExactly } from "./json.js";
import { waitOf } from "./waits.js";

/**
 * One conversation's state, with no DOM and no network.
 *
 * A turn is {id, after, answerId, answer, ...}: its request id, the message it answers, and its
 * latest stream. One made here is `unconfirmed` until the server is known to have stored it.
 * A turn that waits for a person stores its answer so far, and a later stream extends that.
 */
export class Transcript {
  messages = [];
  turns = [];
  hasOlder = false;
  loaded = false;
  /** Whether a person has the conversation, and the agent is silent. */
  handedOver = false;
  #newReply = undefined; // the id of a person's message that came while the page was open
  /** Why the last turn failed. One that wrote nothing has no message to say so. */
  failure = "";
  #failedOn = undefined; // the ids of that turn's own questions, unless its log has expired
  children = new Children();
  /** This tab's answers to approval requests, by call: see noteDecision(). */
  decisions = new Map();
  /** The ids of the turns that this tab has stopped or withdrawn. */
  cancelled = new Set();
  /** Counts changes to what a stored message shows besides its own parts. */
  revision = 0;

  get active() {
    return this.turns.find((turn) => !turn.ended);
  }

  /** Why the agent turned the last question away, which takes it out of the conversation. */
  get refusal() {
    const gone = this.#failedOn?.length && !this.messages.some(({ id }) => this.#failedOn.includes(id));
    return gone && !this.messages.at(-1)?.metadata?.error ? this.failure : "";
  }

  /** A turn's first stream has the id of its request, and a later one begins with its answer's. */
  turn(streamId) {
    return this.turns.find(
      (turn) => turn.id === streamId || (turn.answerId && streamId?.startsWith(`${turn.answerId}.`)),
    );
  }

  partsOf({ answerId, answer }) {
    const stored = this.messages.findLast((message) => message.id === answerId)?.parts ?? [];
    // Once the stored answer reaches into a stream, it has all of that stream.
    return !answer || stored.length > answer.offset ? stored : [...stored, ...answer.parts];
  }

  answerOf(turn) {
    return { role: "assistant", parts: this.partsOf(turn), metadata: turn.answer?.metadata };
  }

  hasResult(toolCallId) {
    const parts = this.turns.flatMap((turn) => this.partsOf(turn));
    return parts.some((part) => part.toolCallId === toolCallId && isSettled(part));
  }

  /** The calls that wait for a person's decision, each once. */
  get requests() {
    const own = this.turns.flatMap((turn) => this.partsOf(turn));
    const nested = this.children.parts.filter((part) => part.approval && !this.surfaced(part));
    return [...own, ...nested].filter((part) => part.state === "approval-requested");
  }

  /** The copy of a sub-agent's request that the top-level answer has, if it has one. */
  surfaced(part) {
    if (!part.approval || part.callProviderMetadata?.agents?.runId) return undefined;
    const live = this.turns.flatMap((turn) => this.partsOf(turn));
    return [...live, ...this.messages.flatMap((message) => message.parts)].find(
      (other) => other.toolCallId === part.toolCallId && other.callProviderMetadata?.agents?.runId,
    );
  }

  /** One call may ask several times, and a decision holds only for the request that it answered. */
  openRequest(toolCallId) {
    return this.requests.find((part) => part.toolCallId === toolCallId)?.approval.id;
  }

  /** `progress` has `sending` until there is a receipt, `sent` unless it may be made again, and `error`. */
  noteDecision({ toolCallId, approvalId, approved }, progress) {
    this.decisions.set(toolCallId, { approvalId, approved, ...progress });
    this.revision++;
  }

  noteRating(id, feedback) {
    this.messages = this.messages.map((old) => (old.id === id ? { ...old, feedback } : old));
  }

  clear() {
    this.turns = this.turns.filter((turn) => turn.unconfirmed);
    Object.assign(this, { messages: [], hasOlder: false, failure: "", children: new Children() });
    this.decisions.clear();
  }

  ask(id, { question, trigger, steering }) {
    this.turns.push({ id, after: question.id, question, trigger, steering, unconfirmed: true });
    this.failure = "";
  }

  confirm(id) {
    const turn = this.turn(id);
    if (turn) turn.unconfirmed = false;
  }

  forget(id) {
    this.turns = this.turns.filter((turn) => turn.id !== id);
  }

  addOlder(messages, hasOlder) {
    this.messages = [...messages, ...this.messages];
    this.hasOlder = hasOlder;
  }

  /** Returns the questions that this tab has withdrawn, or has had turned away. */
  applySnapshot({ messages: sent, older, turns, connect }) {
    // A snapshot begins where something has changed, and joins on to what is held before that.
    const overlap = this.messages.findIndex((message) => message.id === sent[0]?.id);
    const messages = [...this.messages.slice(0, Math.max(overlap, 0)), ...sent.map((m) => this.#whole(m))];
    const withdrawn = this.turns
      .filter((turn) => turn.ended && (this.cancelled.has(turn.id) || (turn.failed && turn.question)))
      .filter((turn) => !messages.some((m) => isQuestionOf(turn, m)))
      .filter((turn) => !messages.some((m) => m.id === turn.answerId)) // a long answer fills a snapshot
      .map((turn) => (isEdit(turn) ? turn.question : (this.messages.find((m) => m.id === turn.after) ?? turn.question)));
    const last = messages.at(-1);
    if (this.loaded && last && last.id !== this.messages.at(-1)?.id) this.#newReply = last.id;
    // With no turn to account for it, another version is being shown.
    if (!this.turns.length && last?.id !== this.messages.at(-1)?.id) this.failure = "";
    this.messages = messages;
    if (overlap <= 0) this.hasOlder = older;

    const stored = turns.map((turn) =>
      Object.assign(this.turn(turn.id) ?? {}, turn, { unconfirmed: false, ended: false, stored: true }),
    );
    // Its own question in the snapshot shows that a turn came and went while the link was down.
    const unsent = this.turns.filter(
      (turn) => turn.unconfirmed && (isRepeat(turn) || isEdit(turn) || !messages.some((m) => m.id === turn.after)),
    );
    this.turns = [...stored, ...unsent];
    if (this.active || connect) this.failure = ""; // the probe brings back one that still holds
    this.revision++;
    this.loaded = true;
    return withdrawn.filter(Boolean);
  }

  /** `kept` is how many of a message's first parts were left out, as they are held already. */
  #whole({ kept, ...message }) {
    if (!kept) return message;
    const held = this.messages.findLast(({ id }) => id === message.id)?.parts ?? [];
    return { ...message, parts: [...held.slice(0, kept), ...message.parts] };
  }

  applyResponse(frame) {
    if (frame.done && frame.outcome !== "aborted") {
      this.failure = frame.error ? frame.body : "";
      this.#failedOn = frame.messageIds;
    }
    const turn = this.turn(frame.id);
    if (!turn) return;
    turn.unconfirmed = false;
    turn.heardAt = Date.now();
    turn.streams ??= new Map();
    if (frame.seq === 0) turn.streams.set(frame.id, new PartialAnswer(frame.offset));
    const answer = turn.streams.get(frame.id);
    const last = frame.done || frame.replayComplete;
    if (!last) {
      const chunk = parseExactly(frame.body);
      turn.answerId = chunk.messageId ?? turn.answerId;
      answer?.add(chunk);
    }
    // A replay is built out of sight, so that the answer on screen never shrinks.
    if ((last || !frame.replay) && answer?.offset >= (turn.answer?.offset ?? 0)) turn.answer = answer;
    if (!last) return;
    turn.recovering = false;
    turn.failed = Boolean(frame.error);
    const waits = this.partsOf(turn).some((part) => part.toolCallId && !isSettled(part));
    turn.ended = frame.done && !(waits && frame.outcome === "completed");
  }

  applyStatus({ id, status, held, retryIn }) {
    const heardAt = Date.now();
    Object.assign(this.turn(id) ?? {}, { status, held, heardAt, retryAt: retryIn && heardAt + retryIn * 1000 });
  }

  applyUpdate({ id, parts }) {
    this.messages = this.messages.map((old) => (old.id === id ? { ...old, parts } : old));
    // A request can be decided while its stream is still open.
    const answer = this.turns.find((turn) => turn.answerId === id)?.answer;
    for (const part of parts) if (part.toolCallId) answer?.amend(part.toolCallId, part);
  }

  applyCall({ messageId, chunk }) {
    this.messages = this.messages.map((old) =>
      old.id === messageId ? { ...old, parts: withCall(old.parts, chunk) } : old,
    );
    this.turns.find((turn) => turn.answerId === messageId)?.answer?.move(chunk);
  }

  applyChildEvent(frame) {
    this.children.apply(frame);
    this.revision++;
  }

  applyHtml(frame) {
    const child = this.children.ofRun(frame.id);
    (child?.answer ?? this.turn(frame.id)?.streams?.get(frame.id))?.addHtml(frame);
    if (child) this.revision++;
  }

  /** What to show, in order: {key, message} and flags that say how. `stalled` is the link. */
  rows(stalled) {
    let rows = this.messages.map((message) => ({ key: message.id, message, fresh: message.id === this.#newReply }));
    const active = this.active;
    for (const turn of this.turns) {
      let index = rows.findIndex((row) => row.key === turn.after);
      if (index < 0 && turn.question) {
        index = rows.push({ key: turn.after, message: turn.question }) - 1;
      }
      // Until a snapshot says so, an edit takes the place of its question and of all that followed.
      if (isEdit(turn) && !turn.stored) rows.splice(index, Infinity, { key: turn.after, message: turn.question });
      if (turn.unconfirmed && stalled) {
        const waiting = this.cancelled.has(turn.id) ? "unsent:withdrawn" : "unsent";
        if (!isRepeat(turn)) Object.assign(rows[index], { queued: turn, waiting });
        continue;
      }
      if (this.handedOver && !this.partsOf(turn).length) continue; // it will say nothing
      while (isRepeat(turn) && rows[index + 1]?.message.role === "assistant") rows.splice(index + 1, 1);
      if (turn === active || turn.answer) {
        const key = turn.answerId ?? turn.id;
        const message = this.answerOf(turn);
        rows = rows.filter((row) => row.key !== key);
        const activity = activityOf(turn, message);
        if (!turn.unconfirmed) turn.heardAt ??= Date.now(); // it has come to the head of the line
        rows.splice(index + 1, 0, { key, message, live: true, activity, wait: waitOf(turn, message, activity) });
      } else if (index >= 0 && !turn.ended) {
        Object.assign(rows[index], { queued: turn, waiting: `steering:${turn.steering}` });
      }
    }
    rows = rows.flatMap((row, index) => [row, ...endingOf(row, rows[index + 1])]);
    if (this.handedOver) {
      const replied = isByPerson(this.messages.findLast(({ role }) => role === "assistant") ?? {});
      return [...rows, { key: "\0handOver", handOver: replied ? "handOver:replied" : "handOver:asked" }];
    }
    if (this.turns.length || !rows.length) return rows;
    if (isByPerson(rows.at(-1).message)) return rows;
    const unanswered = rows.at(-1).message.role === "user";
    if (unanswered) rows.push({ key: "\0unanswered", message: { role: "assistant", parts: [] } });
    // A regenerate has no question of its own, and when it fails the earlier answer comes back.
    const failed = unanswered ? !this.refusal : this.#failedOn?.length === 0;
    const failure = failed ? this.failure : "";
    Object.assign(rows.at(-1), { repeatable: true, failure, restored: !unanswered });
    return rows;
  }
}

/** The row that says how a question's turn ended before its first word, unless it has an answer now. */
function endingOf({ key, message: { unanswered } }, next) {
  if (!unanswered || (next?.message.role === "assistant" && !isByPerson(next.message))) return [];
  return [{ key: `\0ending:${key}`, message: { role: "assistant", parts: [], metadata: unanswered } }];
}

function isEdit(turn) {
  return Boolean(turn.question?.edit);
}

/** When an edit is withdrawn or refused, the earlier wording comes back under the same id. */
function isQuestionOf(turn, message) {
  const said = (question) => JSON.stringify([textOf(question), filesOf(question).map(({ url }) => url)]);
  return message.id === turn.after && (!isEdit(turn) || said(message) === said(turn.question));
}

function activityOf(turn, { parts }) {
  if (turn.ended) return "";
  if (turn.recovering) return "recovering";
  if (turn.answer?.compacting) return "compacting";
  return parts.some((part) => part.state === "approval-requested") ? "waiting" : "answering";
}

export function isRepeat(turn) {
  return turn.trigger === "regenerate-message";
}
