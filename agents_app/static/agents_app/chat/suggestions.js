/** The questions that an empty chat offers, for the agent that would get them. */
export class Suggestions {
  #shown;

  constructor(ui, composer) {
    Object.assign(this, { ui, composer });
  }

  show(agent) {
    const list = this.ui.refs.suggestions;
    if (agent === this.#shown) return;
    this.#shown = agent;
    list.replaceChildren(...(agent?.suggestedQuestions ?? []).map((text) => this.#item(text)));
    list.hidden = !list.childElementCount;
  }

  #item(text) {
    const { element, ask } = this.ui.piece("suggestion");
    ask.textContent = text;
    ask.onclick = () => this.#ask(text);
    return element;
  }

  /** What the user has typed is neither lost nor sent for them: the question joins it. */
  #ask(text) {
    const { composer } = this;
    if (this.ui.refs.input.disabled) return;
    const typed = composer.text.trim() && composer.text !== text;
    composer.text = typed ? `${composer.text}\n\n${text}` : text;
    if (typed) composer.focus();
    else this.ui.refs.composer.requestSubmit();
  }
}
