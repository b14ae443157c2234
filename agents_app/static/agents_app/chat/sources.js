import { setChildren, setText } from "./dom.js";
import { textOf } from "./partial-answer.js";

const PASSAGE = /\/knowledge\/[0-9a-f-]{36}\//;

function isSource(part) {
  return part.type === "source-url" || part.type === "source-document";
}

/** What the answer's tools have cited, each once. The model cannot add to these. */
export function sourcesIn(parts) {
  const all = parts.filter(isSource).map(({ title, url, providerMetadata }) => ({
    label: `${title} ${providerMetadata?.agents?.section ?? ""}`.trim(),
    title,
    href: webAddress(url),
  }));
  return [...new Map(all.map((source) => [`${source.href} ${source.label}`, source])).values()];
}

function webAddress(url) {
  if (!url || !URL.canParse(url, location.href)) return "";
  const { protocol, href } = new URL(url, location.href);
  return protocol === "https:" || protocol === "http:" ? href : "";
}

export function sourceList(ui) {
  const { element, list } = ui.piece("sources");
  let shown;

  function update(all, parts) {
    // A search also finds passages that are of no use. An answer that names some has chosen.
    const text = textOf({ parts });
    const isNamed = ({ label, title }) => text.includes(`[${label}]`) || text.includes(`[${title}]`);
    const sources = all.some(isNamed) ? all.filter((each) => isNamed(each) || !PASSAGE.test(each.href)) : all;
    const key = JSON.stringify(sources);
    if (key === shown) return;
    shown = key;
    const items = sources.map(({ label, href }) => {
      const item = ui.piece("source");
      if (href) item.link.href = href;
      setText(item.label, label);
      return item.element;
    });
    setChildren(list, items);
  }

  return { element, update };
}

/** "[Refunds]", or a Markdown link that the server left as text. A title may have brackets itself. */
function mentionOf(sources) {
  const names = sources.flatMap(({ label, title }) => [label, title]).filter((name) => /[[\]]/.test(name));
  const literal = names.map((name) => `${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}|`).join("");
  return new RegExp(String.raw`\[(${literal}[^[\]\n]{1,700})\](?:\(([^\s()]*)\))?`, "g");
}

/** Make a link of each mention of a source under `root`, and of nothing that only looks like one. */
export function linkSources(root, sources) {
  const linked = sources.filter(({ href }) => href);
  const named = (name) => linked.find(({ label }) => label === name) ?? linked.find(({ title }) => title === name);
  for (const link of root.querySelectorAll("a")) {
    if (linked.some(({ href }) => href === link.href)) continue;
    const source = named(link.textContent);
    if (source) link.href = source.href;
    else if (PASSAGE.test(link.pathname)) link.replaceWith(...link.childNodes);
  }
  if (!linked.length) return;
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const pattern = mentionOf(linked);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((node) => !node.parentElement?.closest("a, code, math"))) {
    for (const { 0: whole, 1: name, 2: url, index } of [...text.data.matchAll(pattern)].reverse()) {
      const source = linked.find(({ href }) => href === webAddress(url)) ?? named(name);
      if (!source) continue;
      const mention = text.splitText(index);
      mention.splitText(whole.length);
      const options = { href: source.href, target: "_blank", rel: "noopener noreferrer" };
      mention.replaceWith(Object.assign(document.createElement("a"), options, { className: "ac-citation", textContent: name }));
    }
  }
}
