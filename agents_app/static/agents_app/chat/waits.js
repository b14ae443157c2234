import { setText } from "./dom.js";

// A wait that ends within this is not worth a word.
const PATIENCE_MS = { queue: 2_000, capacity: 1_000, model: 5_000 };

/** What a turn waits for, as {kind, since, cause, retryAt}, unless a card or a notice says so. */
export function waitOf(turn, { parts }, activity) {
  const { status = "queued", held, retryAt, cause, heardAt: since } = turn;
  if (activity === "recovering") return { kind: "recovery", cause, retryAt };
  if (!["answering", "compacting"].includes(activity) || !since) return undefined;
  if (status === "queued") return { kind: held ? "capacity" : "queue", since };
  const inTool = parts.some((part) => part.state === "input-available" || part.preliminary);
  return status === "running" && !inTool ? { kind: "model", since } : undefined;
}

/** Words the wait in an answer's view, and keeps it current between frames. */
export function waitView(ui, view, retriesSilence) {
  let timer;

  function update(wait) {
    clearTimeout(timer);
    const due = wait && wait.kind !== "recovery" && Date.now() - wait.since >= PATIENCE_MS[wait.kind];
    const key = wait?.kind === "model" && !retriesSilence() ? "wait:modelForEver" : `wait:${wait?.kind}`;
    setText(view.wait, due ? ui.text(key) : "");
    view.wait.hidden = !due;
    if (wait?.kind === "recovery") {
      const seconds = Math.ceil(((wait.retryAt ?? 0) - Date.now()) / 1000);
      const next = seconds > 0 ? ui.text("wait:retryAt", { when: inWords(seconds) }) : ui.text("wait:retrying");
      setText(view.cause, wait.cause || ui.text("wait:interrupted"));
      setText(view.next, next);
    }
    if (wait && !due) timer = setTimeout(() => view.element.isConnected && update(wait), 500);
  }

  function inWords(seconds) {
    const amount = seconds < 100 ? [seconds, "second"] : [Math.round(seconds / 60), "minute"];
    return new Intl.RelativeTimeFormat(ui.language).format(...amount);
  }

  return { update };
}
