const TOOL_CHANGES = {
  "tool-input-start": ({ providerMetadata }) => ({ callProviderMetadata: providerMetadata }),
  "tool-input-delta": ({ input, inputTextDelta }, { inputText = "" }) => ({
    input,
    inputText: inputText + inputTextDelta,
  }),
  "tool-input-available": ({ input, providerMetadata }) => ({
    state: "input-available",
    input,
    callProviderMetadata: providerMetadata,
  }),
  "tool-approval-request": ({ approvalId: id }) => ({ state: "approval-requested", approval: { id } }),
  "tool-approval-response": ({ decision }, { state, approval }) =>
    state === "approval-requested" && { state: "approval-responded", approval: { ...approval, ...decision } },
  "tool-input-error": ({ input, errorText }) => ({ state: "output-error", input, errorText }),
  "tool-output-available": ({ output, preliminary }) => ({
    state: "output-available",
    output,
    preliminary,
  }),
  "tool-output-error": ({ errorText }) => ({ state: "output-error", errorText }),
  "tool-output-denied": () => ({ state: "output-denied" }),
};

/** Folds a stream's chunks into the parts of an answer, as the server does when it stores one. */
export class PartialAnswer {
  parts = [];
  metadata = undefined;
  compacting = false;
  #byId = new Map();
  #rendered = new Map(); // by part, the HTML that has been appended

  /** `offset` is how many of the answer's parts came in earlier streams. */
  constructor(offset = 0) {
    this.offset = offset;
  }

  add(chunk) {
    this.compacting = chunk.type === "data-compaction" && chunk.data.status === "running";
    if (chunk.type === "data-compaction" && !chunk.transient) return void this.parts.push(chunk);
    if (chunk.type.startsWith("source-")) return void this.parts.push(chunk);
    if (chunk.type === "data-tool-progress") {
      return this.amend(chunk.data.toolCallId, { progress: chunk.data });
    }
    if (chunk.type === "finish") return void (this.metadata = chunk.messageMetadata);
    if (chunk.toolCallId) return this.#tool(chunk);
    if (chunk.type === "start-step") return void this.parts.push({ type: "step-start" });
    const [type, event] = chunk.type.split("-");
    if (type !== "text" && type !== "reasoning") return;
    if (event === "start") this.#open(chunk.id, { type, text: "", state: "streaming" });
    const part = this.#byId.get(chunk.id);
    if (event === "delta") part.text += chunk.delta;
    if (event === "end") part.state = "done";
  }

  /** A part's `html` is its finished blocks, and its `tail` the rest. Each is whole elements. */
  addHtml({ part: id, keep, append, tail, finished }) {
    const part = this.#byId.get(id);
    if (!part) return;
    const appended = (this.#rendered.get(id) ?? "").slice(0, keep) + append;
    this.#rendered.set(id, appended);
    Object.assign(part, { html: appended.slice(0, finished), tail: appended.slice(finished) + tail });
  }

  /** Each part's HTML stays until the server has sent it anew. */
  restartHtml() {
    this.#rendered.clear();
  }

  amend(toolCallId, changes) {
    const part = this.#byId.get(toolCallId);
    if (part && !isSettled(part)) Object.assign(part, changes);
  }

  /** Apply a chunk from outside the stream, if the call is one of its own. */
  move(chunk) {
    const part = this.#byId.get(chunk.toolCallId);
    if (part && !isSettled(part)) moveCall(part, chunk);
  }

  #tool(chunk) {
    if (!this.#byId.has(chunk.toolCallId)) this.#open(chunk.toolCallId, newCall(chunk));
    moveCall(this.#byId.get(chunk.toolCallId), chunk);
  }

  #open(id, part) {
    this.#byId.set(id, part);
    this.parts.push(part);
  }
}

function newCall({ toolCallId, toolName }) {
  return { type: `tool-${toolName}`, toolCallId, state: "input-streaming" };
}

function moveCall(part, chunk) {
  if (chunk.type !== "tool-approval-response") {
    if (part.preliminary) for (const key of ["preliminary", "output"]) delete part[key];
    // A question was declined, and the call itself went on.
    if (part.approval?.approved === false && chunk.type !== "tool-output-denied") delete part.approval;
  }
  return Object.assign(part, TOOL_CHANGES[chunk.type]?.(chunk, part));
}

/** A stored answer's parts after a chunk about one call. A snapshot may have settled it already. */
export function withCall(parts, chunk) {
  const old = parts.find((part) => part.toolCallId === chunk.toolCallId);
  if (!old) return chunk.toolName ? [...parts, moveCall(newCall(chunk), chunk)] : parts;
  return isSettled(old) ? parts : parts.with(parts.indexOf(old), moveCall({ ...old }, chunk));
}

export function isSettled(part) {
  return part.state.startsWith("output-") && !part.preliminary;
}

export function nameOf(part) {
  return part.toolName ?? part.type.slice("tool-".length);
}

export function textOf(message) {
  const texts = message.parts.filter((part) => part.type === "text");
  return texts.map((part) => part.text).join("\n\n");
}
