import { ClientTools } from "./client-tools.js";
import { askedIn, CANCEL, DECISION, Deliveries, EDIT, REQUEST, RESULT } from "./deliveries.js";
import { newId } from "./dom.js";
import { RemoteCalls } from "./remote-calls.js";
import { Socket } from "./socket.js";
import { isRepeat, Transcript } from "./transcript.js";

const SIGNED_OUT = 4401;

/** Speaks the wire protocol for one conversation, and keeps its transcript. */
export class Session {
  transcript = new Transcript();
  offline = false;
  closed = false;
  state = undefined;
  #acknowledged = new Set();

  /**
   * The listener has changed(), synced(), listChanged(), ended(frame, answer), returned(), problem(text),
   * decisionRefused(reason), refused(reason, signedOut), stateChanged(), stateRefused(reason) and
   * serversChanged(servers). `tools` are the host page's, and `contexts()` gives the fields that
   * carry its context.
   */
  constructor({ url, conversation, outbox, tools, contexts }, listener) {
    Object.assign(this, { conversation, outbox, contexts, listener });
    this.socket = new Socket(url, this);
    this.deliveries = new Deliveries(conversation, outbox, this.socket, this);
    this.clientTools = new ClientTools(tools, this.deliveries, this.transcript);
    this.remoteCalls = new RemoteCalls(this.socket);
    this.adopt();
  }

  /** Whether the server may lack something that the user has asked for. */
  get sending() {
    return !this.closed && this.deliveries.entries.length > 0;
  }

  /** Whether the user should be told so. */
  get stalled() {
    return this.sending && (this.offline || this.deliveries.late);
  }

  /** Whether the agent may yet turn away a message that was sent from here. */
  get awaitingAnswer() {
    const { transcript } = this;
    return transcript.turns.some((turn) => turn.question && !transcript.partsOf(turn).length);
  }

  adopt() {
    if (!this.closed) this.deliveries.adopt();
  }

  /** `steering` is "queue", "inject" or "interrupt". */
  ask(parts, steering) {
    this.#start({ id: newId(), role: "user", parts }, "submit-message", steering);
  }

  /** An edited question keeps its id. */
  edit(id, parts) {
    this.#start({ id, role: "user", parts }, EDIT);
  }

  /** Resolves and rejects as clear() does. */
  async showVersion(messageId, version) {
    const receipt = await this.deliveries.once({ type: "agents_show_version", messageId, version });
    if (receipt?.error) throw new Error(receipt.error);
    return Boolean(receipt);
  }

  regenerate() {
    const question = this.transcript.messages.findLast((message) => message.role === "user");
    if (question && !this.transcript.active) this.#start(question, "regenerate-message");
  }

  cancel({ id }) {
    const request = this.deliveries.find(REQUEST, { id });
    if (request && !this.deliveries.wasSent(request)) this.#takeBack(request);
    else if (!this.deliveries.find(CANCEL, { id })) this.deliveries.add({ type: CANCEL, id });
    this.changed();
  }

  /** Returns whether it was taken. */
  decide(toolCallId, approved, reason, answers) {
    if (this.closed) return false;
    const approvalId = this.transcript.openRequest(toolCallId);
    // Without autoContinue the turn goes on all the same, and no notification is held for a probe.
    this.deliveries.add({ type: DECISION, toolCallId, approvalId, approved, reason, answers });
    return true;
  }

  /** Resolves to whether the server said that it did it, or rejects with its reason. */
  async clear() {
    const receipt = await this.deliveries.once({ type: "cf_agent_chat_clear" });
    if (receipt?.error) throw new Error(receipt.error);
    if (receipt) this.#cleared(); // only the other tabs are told
    this.changed();
    return Boolean(receipt);
  }

  /** Resolves and rejects as clear() does. A null score takes the rating back. */
  async rate(messageId, score, comment) {
    const receipt = await this.deliveries.once({ type: "agents_feedback", messageId, score, comment });
    if (receipt?.error) throw new Error(receipt.error);
    if (receipt) this.transcript.noteRating(messageId, { score, comment });
    return Boolean(receipt);
  }

  setState(state) {
    if (!this.socket.isOpen || !this.transcript.loaded) throw new Error("The chat is not connected.");
    this.deliveries.once({ type: "cf_agent_state", state }).then((receipt) => {
      if (!receipt || receipt.error) this.listener.stateRefused(receipt?.error ?? "The connection closed.");
    });
    this.state = JSON.parse(JSON.stringify(state));
    this.listener.stateChanged();
  }

  close() {
    this.closed = true;
    this.clientTools.close();
    this.#abandonReplies();
    this.socket.close();
  }

  changed() {
    this.listener.changed();
  }

  /** Show a frame that is on its way. */
  taken(frame) {
    const { transcript } = this;
    if (frame.type === REQUEST && !transcript.turn(frame.id)) transcript.ask(frame.id, askedIn(frame));
    if (frame.type === CANCEL) transcript.cancelled.add(frame.id);
    if (frame.type === DECISION) transcript.noteDecision(frame, { sending: true, sent: true });
    if (frame.type === RESULT) this.clientTools.answered(frame.toolCallId);
  }

  /** The server has acted on the frame, or refused it. */
  settled(frame, { code, error }) {
    const { transcript, listener } = this;
    // After a conflict there is nothing left to decide.
    const sent = !error || code === "conflict";
    if (frame.type === DECISION) transcript.noteDecision(frame, { error, sent });
    else if (error && !(frame.type === RESULT && sent)) listener.problem(error);
    if (frame.type === DECISION && !sent) listener.decisionRefused(error);
    if (frame.type === CANCEL && error) transcript.cancelled.delete(frame.id);
    if (frame.type !== REQUEST) return;
    if (error) this.#giveBack(frame, code === "refused");
    else transcript.confirm(frame.id);
    listener.synced();
  }

  /** Another tab has dealt with the frame, and what came of it comes from the server. */
  left(frame) {
    if (frame.type === DECISION) this.transcript.noteDecision(frame, {});
    if (frame.type === REQUEST && this.transcript.turn(frame.id)?.unconfirmed) {
      this.transcript.forget(frame.id);
    }
  }

  opened() {
    this.#acknowledged.clear();
    this.socket.send({ type: "cf_agent_stream_resume_request" });
    this.remoteCalls.flush();
  }

  received(frame) {
    const { transcript, listener } = this;
    const turn = transcript.turn(frame.id);
    switch (frame.type) {
      case "cf_agent_chat_messages":
        this.offline = false;
        for (const question of transcript.applySnapshot(frame)) {
          this.#return(question);
          if (question.edit && transcript.failure) listener.problem(transcript.failure);
        }
        if (transcript.refusal) listener.problem(transcript.refusal);
        if (frame.connect) this.#resume();
        this.clientTools.expect(frame.clientCalls);
        listener.synced();
        break;
      case "cf_agent_message_updated":
        transcript.applyUpdate(frame.message);
        break;
      case "agents_call":
        transcript.applyCall(frame);
        break;
      case "agent-tool-event":
        transcript.applyChildEvent(frame);
        break;
      case "cf_agent_chat_clear":
        this.#cleared();
        break;
      case "agents_hand_over":
        transcript.handedOver = frame.handedOver;
        break;
      case "cf_agent_identity": // a new link, which says so again if it still holds
        transcript.handedOver = false;
        break;
      case "agents_list_changed":
        return listener.listChanged();
      case "agents_receipt":
        this.deliveries.received(frame);
        break;
      case "cf_agent_state":
        this.state = frame.state;
        listener.stateChanged();
        break;
      case "cf_agent_state_error":
        listener.stateRefused(frame.error);
        break;
      case "cf_agent_mcp_servers":
        listener.serversChanged(frame.mcp.servers);
        break;
      case "rpc":
        this.remoteCalls.received(frame);
        break;
      case "cf_agent_use_chat_response":
        transcript.applyResponse(frame);
        if (turn && frame.seq === 0) listener.synced();
        if (turn?.ended) listener.ended(frame, transcript.answerOf(turn));
        break;
      case "agents_html":
        transcript.applyHtml(frame);
        break;
      case "cf_agent_chat_recovering":
        if (turn) Object.assign(turn, { recovering: frame.recovering, cause: frame.detail });
        break;
      case "agents_status":
        transcript.applyStatus(frame);
        break;
      case "cf_agent_stream_resuming":
        // Connecting and probing each bring an offer, and one replay serves both.
        if (this.#acknowledged.has(frame.id)) break;
        this.#acknowledged.add(frame.id);
        this.socket.send({ type: "cf_agent_stream_resume_ack", id: frame.id });
        break;
      case "agents_error":
        if (frame.code !== "too_large" || !this.deliveries.received(frame)) listener.problem(frame.error);
        break;
    }
    listener.changed();
  }

  lost() {
    this.offline = true;
    this.#abandonReplies();
    this.listener.changed();
  }

  refused(reason, code) {
    this.close();
    this.offline = false;
    for (const entry of this.deliveries.entries) {
      const { frame } = entry;
      if (frame.type === DECISION) this.transcript.noteDecision(frame, { error: reason });
      // After signing in, the server can still say whether it has what went out.
      if (code === SIGNED_OUT && (frame.type !== REQUEST || this.deliveries.wasSent(entry))) continue;
      if (frame.type === REQUEST) this.#takeBack(entry);
      else this.deliveries.drop(entry);
    }
    for (const turn of this.transcript.turns) turn.ended = true;
    this.listener.refused(reason, code === SIGNED_OUT);
    this.listener.changed();
  }

  /** On a new link, once its snapshot has shown which requests had arrived. */
  #resume() {
    for (const entry of this.deliveries.entries.filter(({ frame }) => frame.type === REQUEST)) {
      const { id } = entry.frame;
      if (!this.transcript.turn(id)?.unconfirmed) this.deliveries.drop(entry);
      else if (this.transcript.cancelled.has(id)) this.#takeBack(entry);
    }
    this.deliveries.connected();
  }

  #cleared() {
    this.transcript.clear();
    this.clientTools.expect([]);
  }

  #abandonReplies() {
    this.remoteCalls.abandon();
    this.deliveries.lost();
  }

  #start(question, trigger, steering = "queue") {
    if (this.closed) return;
    const clientTools = this.clientTools.declarations;
    const fields = { trigger, steering, clientTools, ...this.contexts() };
    const body = JSON.stringify({ messages: [question], ...fields });
    this.deliveries.add({ type: REQUEST, id: newId(), init: { method: "POST", body } });
    this.listener.changed();
  }

  #takeBack(entry) {
    this.#giveBack(entry.frame);
    this.deliveries.drop(entry);
  }

  /** What a guard has refused is `secret`: the user may edit it, but the browser must not keep it. */
  #giveBack(request, secret = false) {
    const asked = askedIn(request);
    this.transcript.forget(request.id);
    if (!isRepeat(asked)) this.#return(asked.question, secret);
  }

  #return(question, secret = false) {
    const { conversation } = this;
    this.outbox.put({ id: question.edit ?? question.id, conversation, question, returned: true, secret });
    this.listener.returned();
  }
}
