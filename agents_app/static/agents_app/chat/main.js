import { App } from "./app.js";

for (const root of document.querySelectorAll(".agents-chat")) {
  const input = root.querySelector('[data-ref="input"]');
  const entered = document.activeElement === input && /\S\n+$/.test(input.value);
  const early = input.value;
  new App(root);
  // Enter was pressed before this script ran. The host's scripts get to set their context first.
  if (entered && input.value === early && !matchMedia("(pointer: coarse)").matches) {
    input.value = input.value.trimEnd();
    addEventListener("DOMContentLoaded", () => setTimeout(() => input.form.requestSubmit()));
  }
}
