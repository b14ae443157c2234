import { setText } from "./dom.js";
import { textOf } from "./partial-answer.js";
import { partList } from "./parts.js";

/**
 * What questions and answers both have: arrows between versions, "continue in a new chat", the
 * time, and the calls that were made in other versions. `bar` is the row of buttons.
 */
export function messageActions(ui, actions, bar) {
  const versions = ui.piece("versions");
  const fork = ui.piece("fork").element;
  const time = ui.piece("time").element;
  let elsewhere; // made when it is first needed
  let shown;
  let shownDay;
  bar.prepend(versions.element);
  bar.append(fork, time);
  fork.onclick = () => actions.fork(shown);
  for (const [arrow, step] of [[versions.previous, -1], [versions.next, 1]]) {
    arrow.onclick = () => arrow.ariaDisabled === "true" || actions.showVersion(shown, step, arrow);
  }

  function update(message) {
    const day = new Date().toDateString();
    if (message === shown && day === shownDay) return;
    [shown, shownDay] = [message, day];
    fork.hidden = !message.createdAt || !actions.canFork;
    time.hidden = !message.createdAt;
    if (message.createdAt) showTime(time, new Date(message.createdAt), ui.language);
    versions.element.hidden = !message.versions;
    if (message.versions) showVersions(message.versions);
    if (message.elsewhere?.length || elsewhere) showElsewhere(message.elsewhere ?? []);
  }

  // An arrow at the end is not `disabled`, which would lose the focus.
  function showVersions({ index, count }) {
    const [place, all] = [index + 1, count].map((number) => number.toLocaleString(ui.language));
    setText(versions.place, `${place}/${all}`);
    versions.element.ariaLabel = ui.text("version", { place, count: all });
    versions.previous.ariaDisabled = index === 0;
    versions.next.ariaDisabled = index === count - 1;
  }

  function showElsewhere(calls) {
    if (!elsewhere) {
      const view = ui.piece("elsewhere");
      elsewhere = { ...view, list: partList(ui, actions, view.parts) };
      bar.after(view.element);
    }
    elsewhere.element.hidden = !calls.length;
    elsewhere.list.update(calls);
  }

  return { update };
}

/** Adds a row of actions to a message that is not the agent's answer. */
export function plainActions(ui, actions, parent) {
  const { element, copy, edit } = ui.piece("actions");
  parent.append(element);
  const common = messageActions(ui, actions, element);

  function update(message) {
    common.update(message);
    copy.hidden = !textOf(message);
    copy.onclick = () => ui.copy(textOf(message), copy);
  }

  return { element, edit, update };
}

const CLOCK = { hour: "numeric", minute: "2-digit" };
const STYLES = {
  today: CLOCK,
  thisYear: { month: "short", day: "numeric", ...CLOCK },
  earlier: { year: "numeric", month: "short", day: "numeric", ...CLOCK },
  full: { dateStyle: "full", timeStyle: "short" },
};
const formats = new Map(); // making one takes far longer than using it

function format(moment, style, language) {
  const key = `${style} ${language}`;
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(language, STYLES[style]));
  return formats.get(key).format(moment);
}

function showTime(element, moment, language) {
  const now = new Date();
  let style = moment.getFullYear() === now.getFullYear() ? "thisYear" : "earlier";
  if (moment.toDateString() === now.toDateString()) style = "today";
  setText(element, format(moment, style, language));
  Object.assign(element, { dateTime: moment.toISOString(), title: format(moment, "full", language) });
}
