import { setText } from "./dom.js";

/** The dialog in which users see and cancel the messages that are scheduled for them. */
export class Reminders {
  #version = 0;

  /** An embedded chat shows only those of its own conversation. */
  constructor(ui, api, { agents, conversation, hasReminders }, embedded) {
    Object.assign(this, { ui, api, agents, only: embedded && conversation });
    ui.refs.openReminders.hidden = !hasReminders;
    ui.refs.openReminders.onclick = () => this.#open();
    ui.refs.closeReminders.onclick = () => ui.refs.reminderDialog.close();
  }

  /** Once offered, the button stays: a reminder may have been set with another agent. */
  offer(agent) {
    if (agent?.reminds) this.ui.refs.openReminders.hidden = false;
  }

  async #open() {
    const { refs } = this.ui;
    const version = ++this.#version;
    refs.reminders.replaceChildren();
    refs.noReminders.hidden = refs.reminderProblem.hidden = true;
    refs.loadingReminders.hidden = false;
    refs.reminderDialog.showModal();
    const found = await this.api.liveSchedules().catch((error) => error);
    if (version !== this.#version) return;
    refs.loadingReminders.hidden = true;
    if (found instanceof Error) return show(refs.reminderProblem, found.message);
    const listed = found.filter((each) => each.input && this.#belongs(each));
    listed.sort((a, b) => new Date(a.next_at) - new Date(b.next_at));
    refs.reminders.replaceChildren(...listed.map((reminder) => this.#row(reminder)));
    refs.noReminders.hidden = listed.length > 0;
  }

  #belongs({ agent, conversation }) {
    return !this.only || (agent === this.only.agent && conversation === this.only.name);
  }

  #row(reminder) {
    const { ui } = this;
    const row = ui.piece("reminder");
    setText(row.text, reminder.input);
    setText(row.agent, this.agents.find(({ slug }) => slug === reminder.agent)?.name ?? reminder.agent);
    row.time.hidden = reminder.status !== "active";
    row.time.dateTime = reminder.next_at;
    setText(row.time, ui.time(reminder.next_at));
    row.repeats.hidden = !(reminder.every || reminder.cron);
    row.paused.hidden = reminder.status !== "paused";
    row.setAside.hidden = reminder.status !== "set_aside";
    row.cancel.setAttribute("aria-label", ui.text("reminder:cancel", { text: reminder.input }));
    const confirm = (asking) => {
      row.cancel.hidden = asking;
      row.confirming.hidden = !asking;
      show(row.problem, "");
      (asking ? row.keep : row.cancel).focus();
    };
    row.cancel.onclick = () => confirm(true);
    row.keep.onclick = () => confirm(false);
    row.confirming.onsubmit = (event) => {
      event.preventDefault();
      this.#cancel(reminder, row);
    };
    return row.element;
  }

  async #cancel(reminder, { element, problem }) {
    const { ui } = this;
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    try {
      await this.api.cancelSchedule(reminder.id);
    } catch (error) {
      const ended = error.code === "conflict";
      const reason = ended ? ui.text("reminder:ended", { text: reminder.input }) : error.message;
      if (ui.refs.reminderDialog.open) show(ended ? ui.refs.reminderProblem : problem, reason);
      else ui.notify(reason);
      if (!ended) return;
    } finally {
      element.ariaBusy = "false";
    }
    if (!element.isConnected) return; // the list has been read again
    const neighbour = element.nextElementSibling ?? element.previousElementSibling;
    element.remove();
    ui.refs.noReminders.hidden = Boolean(neighbour);
    (neighbour?.querySelector("[data-ref=cancel]:not([hidden])") ?? ui.refs.closeReminders).focus();
  }
}

function show(banner, text) {
  setText(banner, text);
  banner.hidden = !text;
}
