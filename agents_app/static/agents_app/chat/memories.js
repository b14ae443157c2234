import { setText } from "./dom.js";

/** The dialog in which users read, edit and delete what an agent remembers of them. */
export class Memories {
  #version = 0;

  constructor(ui, api) {
    Object.assign(this, { ui, api });
    ui.refs.closeMemories.onclick = () => ui.refs.memoryDialog.close();
  }

  async open({ slug, name }) {
    const { refs } = this.ui;
    const version = ++this.#version;
    setText(refs.memoryAgent, name);
    refs.exportMemories.href = this.api.memoriesExportUrl(slug);
    refs.memories.replaceChildren();
    refs.noMemories.hidden = refs.exportMemories.hidden = refs.memoryProblem.hidden = true;
    refs.loadingMemories.hidden = false;
    refs.memoryDialog.showModal();
    const found = await this.api.memories(slug).catch((error) => error);
    if (version !== this.#version) return;
    refs.loadingMemories.hidden = true;
    if (found instanceof Error) return show(refs.memoryProblem, found.message);
    refs.memories.replaceChildren(...found.map((memory) => this.#row(memory)));
    this.#showIfEmpty();
  }

  #showIfEmpty() {
    const { memories, noMemories, exportMemories } = this.ui.refs;
    exportMemories.hidden = !memories.childElementCount;
    noMemories.hidden = !exportMemories.hidden;
  }

  #row(memory) {
    const { ui, api } = this;
    const row = ui.piece("memory");
    let busy = false;
    const enter = (mode) => {
      row.reading.hidden = mode === "editing";
      row.edit.hidden = row.remove.hidden = mode !== "reading";
      row.editing.hidden = mode !== "editing";
      row.deleting.hidden = mode !== "deleting";
      show(row.problem, "");
      setText(row.text, memory.text);
      setText(row.time, ui.time(memory.updated_at));
      row.input.value = memory.text;
      row.edit.setAttribute("aria-label", ui.text("editMemory", { text: memory.text }));
      row.remove.setAttribute("aria-label", ui.text("delete", { title: memory.text }));
      ({ reading: row.edit, editing: row.input, deleting: row.keep })[mode].focus();
    };
    const submitting = (action) => async (event) => {
      event.preventDefault();
      if (busy) return;
      row.element.setAttribute("aria-busy", (busy = true));
      await action().catch((error) => {
        if (ui.refs.memoryDialog.open) show(row.problem, error.message);
        else ui.notify(error.message);
      });
      row.element.setAttribute("aria-busy", (busy = false));
    };
    row.edit.onclick = () => enter("editing");
    row.remove.onclick = () => enter("deleting");
    row.cancel.onclick = row.keep.onclick = () => enter("reading");
    row.element.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Enter" && event.target === row.input) row.editing.requestSubmit();
      else if (event.key === "Escape" && row.edit.hidden) enter("reading");
      else return;
      event.preventDefault();
    };
    row.editing.onsubmit = submitting(async () => {
      memory = await api.editMemory(memory.id, row.input.value);
      enter("reading");
    });
    row.deleting.onsubmit = submitting(async () => {
      await api.removeMemory(memory.id);
      const neighbour = row.element.nextElementSibling ?? row.element.previousElementSibling;
      row.element.remove();
      this.#showIfEmpty();
      (neighbour?.querySelector("[data-ref=edit]:not([hidden])") ?? ui.refs.closeMemories).focus();
    });
    enter("reading");
    return row.element;
  }
}

function show(banner, text) {
  setText(banner, text);
  banner.hidden = !text;
}
