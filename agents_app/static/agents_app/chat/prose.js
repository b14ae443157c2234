import { morph } from "./dom.js";
import { linkSources } from "./sources.js";

// For pages that require Trusted Types. The server has already sanitised this HTML.
const rules = { createHTML: (html) => html };
const trusted = globalThis.trustedTypes?.createPolicy("agents-chat", rules) ?? rules;

/** A text part. Its HTML is the server's sanitised Markdown: the only HTML the page ever parses. */
export function proseView(ui) {
  const { element } = ui.piece("text");
  let settled = "";
  let settledNodes = 0;
  let shownTail = "";
  let sourceCount = 0;

  element.addEventListener("click", ({ target }) => {
    const button = target.closest('[data-action="copy-code"]');
    if (button) ui.copy(button.closest(".ac-code").querySelector("pre").textContent, button);
  });

  function update({ html = "", tail = "" }, sources = []) {
    const sameSources = sources.length === sourceCount;
    if (html === settled && tail === shownTail && sameSources) return;
    if (!html.startsWith(settled) || !sameSources) [settled, settledNodes] = ["", 0];
    sourceCount = sources.length;
    const added = parse(ui, html.slice(settled.length), sources);
    morph(element, [...added, ...parse(ui, tail, sources)], settledNodes);
    [settled, shownTail] = [html, tail];
    settledNodes += added.length;
  }

  return { element, update };
}

function parse(ui, html, sources) {
  const template = document.createElement("template");
  template.innerHTML = trusted.createHTML(html);
  linkSources(template.content, sources);
  for (const code of template.content.querySelectorAll("pre > code")) {
    const block = ui.piece("code");
    const pre = code.parentElement;
    block.language.textContent = `${code.className.replace("language-", "")} ${code.title}`.trim();
    code.removeAttribute("title");
    pre.replaceWith(block.element);
    block.element.append(pre);
  }
  // What may scroll sideways must be within reach of the keyboard.
  for (const wide of template.content.querySelectorAll('pre:has(code), table, math[display="block"]')) wide.setAttribute("tabindex", "0");
  return [...template.content.children];
}
