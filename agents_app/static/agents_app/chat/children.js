import { PartialAnswer } from "./partial-answer.js";
import { parseExactly } from "./json.js";

/** The sub-agents of a conversation, at any depth. Each is {agent, status, error, answer}. */
export class Children {
  #byRun = new Map();
  #byCall = new Map();

  ofRun(runId) {
    return this.#byRun.get(runId);
  }

  ofCall(toolCallId) {
    return this.#byCall.get(toolCallId);
  }

  get parts() {
    return [...this.#byRun.values()].flatMap((child) => child.answer.parts);
  }

  /** The calls that wait for a person, each with the name of the agent that asks. */
  get undecided() {
    return [...this.#byRun.values()].flatMap(({ agent, answer }) =>
      answer.parts
        .filter((part) => part.state === "approval-requested")
        .map((part) => ({ ...part, callProviderMetadata: { agents: { ...part.callProviderMetadata?.agents, agent } } })),
    );
  }

  apply({ parentToolCallId, sequence, event }) {
    if (event.kind === "started") return this.#start(parentToolCallId, sequence, event);
    const child = this.#byRun.get(event.runId);
    if (!child || sequence <= child.sequence) return;
    child.sequence = sequence;
    if (event.kind === "chunk") return child.answer.add(parseExactly(event.body));
    if (event.kind === "decided") return child.answer.move(event.chunk);
    Object.assign(child, { status: event.kind, error: event.error });
    // Once its log has expired, a child's answer comes whole with its ending.
    if (event.html) child.answer.parts = [{ type: "text", text: event.summary, html: event.html }];
  }

  #start(toolCallId, sequence, { runId, agentType }) {
    // Each connection replays the events, which are skipped, and renders their HTML afresh.
    if (this.#byRun.has(runId)) return this.#byRun.get(runId).answer.restartHtml();
    const child = { agent: agentType, status: "running", sequence, answer: new PartialAnswer() };
    this.#byRun.set(runId, child);
    this.#byCall.set(toolCallId, child);
  }
}
