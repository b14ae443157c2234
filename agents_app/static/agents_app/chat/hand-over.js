import { setText } from "./dom.js";
import { plainActions } from "./message-actions.js";
import { textOf } from "./partial-answer.js";
import { partList } from "./parts.js";

export function isByPerson({ role, metadata }) {
  return role === "assistant" && metadata?.source === "person";
}

/** A reply by staff. It cannot be regenerated. */
export function personView(ui, actions) {
  const view = ui.piece("person");
  const parts = partList(ui, actions, view.parts);
  const bar = plainActions(ui, actions, view.element);
  let shown;

  function update({ message, fresh }) {
    bar.update(message);
    if (message === shown) return;
    const name = message.metadata.name || ui.text("staff");
    if (fresh && !shown) ui.announce(`${name}: ${textOf(message)}`);
    shown = message;
    setText(view.name, name);
    view.badge.hidden = !message.metadata.name;
    view.element.setAttribute("aria-label", name);
    parts.update(message.parts);
  }

  return { element: view.element, update };
}

/** Ends the transcript while a person has the conversation. */
export function handOverView(ui) {
  const view = ui.piece("handOver");
  let shown;

  function update({ handOver }) {
    if (handOver === shown) return;
    if (!shown) ui.announce(ui.text(handOver));
    setText(view.element, ui.text((shown = handOver)));
  }

  return { element: view.element, update };
}
