import { newId, setText } from "./dom.js";
import { inputForm } from "./input-request.js";

/** Asks whether a call may run, and then says what was decided. `card` shows its arguments. */
export function approvalView(ui, actions, card) {
  const view = ui.piece("approval");
  let toolCallId;
  let question; // what a remote server asks, as {key, form}
  card.inputFields.id = `ac-${newId()}`;
  for (const button of [view.approve, view.deny]) {
    button.setAttribute("aria-describedby", card.inputFields.id);
    button.onclick = () => actions.decide(toolCallId, button === view.approve, view.reason.value);
  }

  /** `elsewhere` is whether the request is answered on another card, in the top-level answer. */
  function update(part, name, elsewhere) {
    ({ toolCallId } = part);
    const { approver, expiresAt, agent, input } = part.callProviderMetadata?.agents ?? {};
    const decision = actions.decision(toolCallId);
    const { sent, sending, approved, error: refusal = "" } =
      decision?.approvalId === part.approval.id ? decision : {};
    // A decision that was sent again meets itself as a conflict.
    const error = sent && part.approval.approved === approved ? "" : refusal;
    const open = part.state === "approval-requested";
    const asking = open && !sent && !elsewhere && approver !== "staff";
    // The focus would be lost with the button that has it.
    if (!asking && view.element.contains(document.activeElement)) card.summary.focus();
    view.form.hidden = !asking || Boolean(input);
    showQuestion(open ? input : undefined, part.approval.id, asking);
    const kind = input ? "input" : "approval";
    view.element.setAttribute("aria-label", ui.text(`${kind}:label`, { name }));
    setText(view.origin, agent ? ui.text("approval:origin", { agent }) : "");

    let status = part.approval.approved ? "approved" : "closed";
    if (part.approval.approved === false || part.state === "output-denied") status = "denied";
    else if (part.state === "output-available") status = "approved";
    if (open) status = sent ? "sent" : elsewhere ? "elsewhere" : "asking";
    if (open && sending) status = "sending";
    if (open && approver === "staff") status = "staff";
    const worded = ["asking", "approved", "denied"].includes(status) ? kind : "approval";
    setText(view.status, ui.text(`${worded}:${status}`, { name, server: input?.server }));
    setText(view.given, part.approval.reason ?? "");
    const time = open && expiresAt && ui.time(expiresAt);
    setText(view.expiry, time ? ui.text("approval:expires", { time }) : "");
    view.problem.hidden = !error;
    setText(view.problem, error);
  }

  /** The form is kept, with what was typed, until the call asks something else. */
  function showQuestion(input, id, asking) {
    const key = input && JSON.stringify([id, input]);
    if (key !== question?.key) {
      question?.form.remove();
      const answer = (approved, answers) => actions.decide(toolCallId, approved, "", answers);
      question = input && { key, form: inputForm(ui, input, answer) };
      if (question) view.form.after(question.form);
    }
    if (question) question.form.hidden = !asking;
  }

  return { element: view.element, update };
}
