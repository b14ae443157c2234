const DAY_MS = 86_400_000;
const RECENT = [[0, "today"], [1, "yesterday"], [7, "week"], [30, "month"]];

/** The calendar day in the browser's zone. Counted in UTC, no day has 23 or 25 hours. */
const dayOf = (date) => Date.UTC(date.getFullYear(), date.getMonth(), date.getDate()) / DAY_MS;

/** The conversations by heading: the pinned ones, and then the others by their latest activity. */
export function grouped(ui, conversations) {
  const today = dayOf(new Date());
  const months = new Intl.DateTimeFormat(ui.language, { month: "long", year: "numeric" });
  const headingOf = ({ pinned, active_at }) => {
    if (pinned) return ui.text("group:pinned");
    const date = new Date(active_at);
    const [, name] = RECENT.find(([days]) => today - dayOf(date) <= days) ?? [];
    return name ? ui.text(`group:${name}`) : months.format(date);
  };
  const order = (a, b) => b.pinned - a.pinned || new Date(b.active_at) - new Date(a.active_at);
  return Map.groupBy(conversations.toSorted(order), headingOf);
}

export function everyMidnight(action) {
  const wait = new Date().setHours(24, 0, 1, 0) - Date.now();
  setTimeout(() => {
    everyMidnight(action);
    action();
  }, wait);
}
