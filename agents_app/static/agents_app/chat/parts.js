import { setChildren, setText } from "./dom.js";
import { proseView } from "./prose.js";
import { sourceList, sourcesIn } from "./sources.js";
import { toolCard } from "./tool-card.js";

/**
 * How each kind of part is shown; the first match wins, and a part with none is not shown.
 * `create(ui, actions)` returns {element, update(part, sources)}, and is called again if the
 * match changes. Sources are listed after all the other parts.
 */
export const partViews = [
  { matches: (part) => part.type === "text", create: proseView },
  { matches: (part) => part.type === "reasoning", create: reasoningView },
  { matches: (part) => part.type === "data-compaction", create: compactionView },
  { matches: (part) => "toolCallId" in part, create: (...args) => toolCard(...args, partList) },
];

/** The summary is fetched when it is first opened. */
function compactionView(ui, actions) {
  const { element, text } = ui.piece("compaction");
  let id;
  let loaded;

  element.ontoggle = async () => {
    if (!element.open || loaded === id) return;
    setText(text, ui.text("loading"));
    try {
      setText(text, (await actions.summary(id)) || ui.text("noSummary"));
      loaded = id;
    } catch (error) {
      setText(text, error.message);
    }
  };

  return { element, update: (part) => void (id = part.data.id) };
}

function reasoningView(ui) {
  const { element, label, text } = ui.piece("reasoning");

  function update(part) {
    setText(label, ui.text(part.state === "streaming" ? "thinking" : "reasoning"));
    setText(text, part.text);
  }

  return { element, update };
}

/** Shows a message's parts in `element`. A part's view may use one for a nested stream. */
export function partList(ui, actions, element) {
  let views = [];
  let cited;

  function update(parts) {
    const sources = sourcesIn(parts);
    if (sources.length) (cited ??= sourceList(ui)).update(sources, parts);
    views = parts.map((part, index) => {
      const kind = partViews.find(({ matches }) => matches(part));
      if (!kind) return null;
      const { toolCallId } = part;
      const same = views[index]?.kind === kind && views[index].toolCallId === toolCallId;
      const view = same ? views[index] : { kind, toolCallId, ...kind.create(ui, actions) };
      view.update(part, sources);
      return view;
    });
    setChildren(element, [...views, sources.length && cited].filter(Boolean).map((view) => view.element));
  }

  return { update };
}
