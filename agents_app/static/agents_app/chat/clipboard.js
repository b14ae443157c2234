/** Resolves to whether the text was copied. Call it from a click on `button`. */
export async function copyText(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelection(text, button); // plain HTTP has no clipboard object, and a frame may be denied it
  }
}

function copyBySelection(text, button) {
  const focused = document.activeElement;
  const field = Object.assign(document.createElement("textarea"), { value: text, readOnly: true, className: "ac-unseen" });
  button.after(field); // anything outside a modal dialog could not be selected
  field.focus({ preventScroll: true });
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused?.focus({ preventScroll: true });
  return copied;
}
