import { setText } from "./dom.js";

/** An answer's thumbs and comment. A thumb counts at once, and the comment is optional. */
export function feedbackView(ui, actions, answer) {
  let shown = {};
  let form; // made when it is first needed, as most answers are never rated
  let busy = false;
  answer.good.onclick = () => choose(1);
  answer.bad.onclick = () => choose(-1);
  answer.comment.onclick = () => open();

  async function choose(score) {
    const { score: was, comment } = shown.feedback;
    if (!(await send(was === score ? null : score, ""))) return;
    if (was === score) return close();
    // A comment on the other thumb may no longer hold, so it is offered and not sent.
    open(form?.text.value || comment, score < 0);
  }

  async function send(score, comment) {
    if (busy) return false;
    busy = true;
    let problem = "";
    try {
      await actions.rate(shown.id, score, comment);
      ui.announce(ui.text(score ? "feedback:saved" : "feedback:withdrawn"));
    } catch (error) {
      problem = error.message;
    }
    busy = false;
    setText(answer.unrated, problem);
    answer.unrated.hidden = !problem;
    return !problem;
  }

  function open(text = form?.text.value || shown.feedback.comment, focus = true) {
    if (!form) {
      form = ui.piece("feedback");
      form.dismiss.onclick = () => close(true);
      form.element.onkeydown = (event) => {
        if (event.key !== "Escape") return;
        event.stopPropagation(); // or the bubble would close too
        close(true);
      };
      form.element.onsubmit = async (event) => {
        event.preventDefault();
        if (await send(shown.feedback.score, form.text.value)) close(true);
      };
      answer.element.append(form.element);
    }
    form.text.value = text;
    if (focus) form.text.focus();
    form.element.scrollIntoView({ block: "nearest" });
  }

  function close(refocus = false) {
    form?.element.remove();
    form = undefined;
    if (refocus) answer.comment.focus();
  }

  function update(message) {
    shown = message;
    const { feedback } = message;
    answer.rating.hidden = !feedback;
    answer.good.setAttribute("aria-pressed", feedback?.score === 1);
    answer.bad.setAttribute("aria-pressed", feedback?.score === -1);
    answer.comment.hidden = !feedback?.score;
    setText(answer.comment, ui.text(feedback?.comment ? "feedback:edit" : "feedback:add"));
    if (!feedback?.score) close();
  }

  return { update };
}
