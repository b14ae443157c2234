import { format, formatExactly } from "./json.js";

// Past either limit, a value is easier to read as JSON.
const MAX_DEPTH = 3;
const MAX_ENTRIES = 50;

/** "refund_order" and "refundOrder" are "Refund order". What is no identifier stays as it is. */
export function inWords(name) {
  if (!/^[A-Za-z][\w-]*$/.test(name)) return name;
  const words = name
    .replace(/(?<=[a-z\d])[A-Z](?=[a-z])/g, (initial) => ` ${initial.toLowerCase()}`)
    .replace(/(?<=[a-z])(?=[A-Z])|[_-]+/g, " ")
    .trim();
  return words[0].toUpperCase() + words.slice(1);
}

/** Shows a call's arguments or result in `element`: objects as labelled fields, arrays as lists. */
export function fieldsView(ui, element) {
  let shown;

  /** `exact` is for what a person must approve: see formatExactly(). */
  function update(value, exact = false) {
    if (shown && shown.value === value && shown.exact === exact) return;
    shown = { value, exact };
    element.replaceChildren(render(value, exact ? formatExactly : format, 0));
  }

  function render(value, write, depth) {
    const entries = isStructure(value) ? Object.entries(value) : undefined;
    if (value === null || value === undefined) return make("i", ui.text("field:none"));
    if (value === "" || entries?.length === 0) return make("i", ui.text("field:empty"));
    if (typeof value === "boolean") return make("i", ui.text(`field:${value}`));
    if (!entries) return make("bdi", write(value));
    if (depth === MAX_DEPTH || entries.length > MAX_ENTRIES) return make("pre", write(value));
    const inner = (each) => render(each, write, depth + 1);
    if (Array.isArray(value)) return make("ul", ...value.map((each) => make("li", inner(each))));
    const field = ([key, each]) => make("div", make("dt", write(inWords(key))), make("dd", inner(each)));
    return make("dl", ...entries.map(field));
  }

  return { update };
}

export function isStructure(value) {
  return typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
}

function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}
