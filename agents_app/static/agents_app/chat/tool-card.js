import { approvalView } from "./approval.js";
import { attachmentList, filesIn } from "./attachments.js";
import { setText } from "./dom.js";
import { fieldsView, inWords, isStructure } from "./fields.js";
import { isSettled, nameOf } from "./partial-answer.js";
import { fileList } from "./files.js";
import { format, formatExactly } from "./json.js";

// The server's errors begin with what became of the call, or end with it.
const OUTCOMES = [
  [/^Not run\b|did not run\.$/, "not-run"],
  [/^Not finished\b/, "not-finished"],
  [/^Outcome unknown\b/, "unknown"],
];

/** `partList` shows a sub-agent's parts, which may hold tool cards in their turn. */
export function toolCard(ui, actions, partList) {
  const card = ui.piece("tool");
  const nested = partList(ui, actions, card.childParts);
  const files = fileList(ui, actions, card.files);
  const attachments = attachmentList(ui, actions, card.attachments);
  const inputFields = fieldsView(ui, card.inputFields);
  const outputFields = fieldsView(ui, card.outputFields);
  let approval;
  let shown;

  function update(part) {
    const elsewhere = Boolean(actions.surfaced(part));
    const child = actions.child(part.toolCallId);
    const state = stateOf(part, child);
    const waits = state === "approval-requested";
    const asks = waits && Boolean(part.callProviderMetadata?.agents?.input);
    const reveal = part.preliminary || (waits && !asks && !elsewhere);
    if (reveal && shown !== state) card.details.open = true;
    card.element.dataset.state = shown = state;
    setText(card.title, titleOf(part));
    setText(card.state, ui.text(asks ? "tool:input-requested" : `tool:${state}`));
    const returned = filesIn(part.output, actions.contentUrl);
    showValues(part, part.errorText ?? (returned.length ? part.output.result : part.output));
    attachments.update({ parts: returned });
    showProgress(isSettled(part) ? null : part.progress);
    files.update(part);

    const problem = failureOf(part) ?? child?.error;
    card.problem.hidden = !problem;
    setText(card.problem, format(problem));
    card.child.hidden = !child?.answer.parts.some(({ type }) => type !== "step-start");
    if (child) {
      card.child.setAttribute("aria-label", ui.text("child", { agent: child.agent }));
      nested.update(child.answer.parts);
    }
    if (part.approval) {
      if (!approval) card.details.after((approval = approvalView(ui, actions, card)).element);
      approval.update(part, titleOf(part), elsewhere);
    }
  }

  function showValues(part, result) {
    // The server withholds the values of a tool that is not visible.
    const withheld = Boolean(part.callProviderMetadata?.agents?.hidden);
    const exact = Boolean(part.approval);
    inputFields.update(part.input, exact);
    card.inputFields.hidden = !Object.keys(part.input ?? {}).length;
    setText(card.resultLabel, ui.text(part.preliminary ? "resultSoFar" : "result"));
    outputFields.update(result);
    card.result.hidden = !("errorText" in part || ("output" in part && !withheld));
    card.withheld.hidden = !withheld;
    card.json.hidden = withheld;
    setText(card.name, nameOf(part));
    setText(card.input, (exact ? formatExactly : format)(part.input ?? part.inputText));
    setText(card.output, isStructure(result) ? format(result) : "");
  }

  function showProgress(progress) {
    card.progress.hidden = !progress;
    setText(card.progressText, progress?.message ?? "");
    if (Number.isFinite(progress?.fraction)) card.bar.value = progress.fraction;
    else card.bar.removeAttribute("value");
  }

  return { element: card.element, update };
}

export function titleOf(part) {
  return inWords(nameOf(part));
}

function stateOf(part, child) {
  if (child) return child.status;
  if (part.state === "output-error") return outcomeOf(part);
  if (part.preliminary) return "running";
  if (part.output?.ok === false) {
    return ["aborted", "interrupted"].includes(part.output.status) ? part.output.status : "error";
  }
  if (part.state !== "approval-responded") return part.state;
  return part.approval.approved ? "running" : "output-denied";
}

function outcomeOf({ errorText, approval, callProviderMetadata }) {
  const { runId, input } = callProviderMetadata?.agents ?? {};
  // A sub-agent's request that was still open when the top-level turn ended.
  if (runId && errorText.startsWith("Closed:")) return approval?.approved || input ? "aborted" : "not-run";
  return OUTCOMES.find(([words]) => words.test(errorText))?.[1] ?? "output-error";
}

function failureOf({ output, preliminary }) {
  return output?.ok === false && !preliminary ? output.error : undefined;
}
