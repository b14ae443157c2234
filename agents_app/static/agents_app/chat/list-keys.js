/** Tab visits one row of the list, with its buttons. The arrows, Home and End choose the row. */
export class ListKeys {
  #chosen = null;

  constructor(list) {
    this.list = list;
    list.addEventListener("focusin", ({ target }) => {
      this.#chosen = target.closest("li");
      this.update();
    });
    list.addEventListener("keydown", (event) => this.#pressed(event));
  }

  /** Start again from the open conversation. */
  reset() {
    this.#chosen = null;
  }

  /** Call it after the rows have changed. */
  update() {
    const rows = this.#rows;
    const current = rows.find((row) => row.querySelector('[aria-current="page"]'));
    const stop = rows.includes(this.#chosen) ? this.#chosen : (current ?? rows[0]);
    for (const row of rows) {
      for (const control of row.querySelectorAll("a, button")) control.tabIndex = row === stop ? 0 : -1;
    }
  }

  get #rows() {
    return [...this.list.children].filter((row) => row.querySelector("a"));
  }

  #pressed(event) {
    const rows = this.#rows;
    const at = rows.indexOf(event.target.closest("li"));
    const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: rows.length - 1 }[event.key];
    if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    rows[to]?.querySelector("a").focus();
  }
}
