import { setText } from "./dom.js";

const PATIENCE_MS = 10_000;

/** Knows whether the page's user is still signed in, and notices when they come back. */
export class SignIn {
  /** "", or the key of the text that says why the page cannot act for its user. */
  problem = "";
  #checking = null;

  /** The listener has changed() and returned(). */
  constructor(ui, config, listener) {
    Object.assign(this, { ui, config, listener });
    this.headers = { [config.csrfHeader]: ui.root.dataset.csrfToken };
    this.alert = ui.refs.signedOut.parentElement;
    ui.refs.signedOut.remove();
    ui.refs.signedOut.hidden = false;
    const look = () => this.problem && !document.hidden && this.check();
    addEventListener("focus", look);
    document.addEventListener("visibilitychange", look);
    ui.root.addEventListener("pointerenter", look);
    // Signing in again has outdated the token in the form that signs out.
    for (const field of ui.root.querySelectorAll('[name="csrfmiddlewaretoken"]')) {
      field.form.addEventListener("submit", async (event) => {
        event.preventDefault();
        await this.check();
        field.value = this.headers[config.csrfHeader];
        field.form.submit();
      });
    }
  }

  /** The socket was refused. One that never worked is not tried again until the user stirs. */
  ended(hadWorked) {
    this.#show(this.problem || "signedOut");
    this.check(hadWorked && document.hasFocus()); // elsewhere, signing out may still be under way
  }

  /** Asks the server who is signed in, and takes a fresh token. Resolves to whether it answered. */
  check(mayReturn = true) {
    return (this.#checking ??= this.#ask(mayReturn).finally(() => (this.#checking = null)));
  }

  async #ask(mayReturn) {
    const { sessionUrl, csrfHeader, user } = this.config;
    const found = await fetch(sessionUrl, { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((response) => (response.ok ? response.json() : null))
      .catch(() => null);
    if (!found) return false;
    if (found.user !== user) {
      this.#show(found.user === null ? "signedOut" : "someoneElse");
      return true;
    }
    this.headers[csrfHeader] = found.csrfToken;
    if (this.problem && mayReturn) {
      this.#show("");
      this.listener.returned();
    }
    return true;
  }

  #show(problem) {
    if (problem === this.problem) return;
    const { signedOut, signedOutReason, signIn } = this.ui.refs;
    const url = new URL(this.config.loginUrl, location);
    const here = url.origin === location.origin ? location.href.slice(url.origin.length) : location.href;
    url.searchParams.set("next", here);
    signIn.href = url;
    setText(signedOutReason, problem && this.ui.text(problem));
    if (problem) this.alert.append(signedOut);
    else signedOut.remove();
    this.problem = problem;
    this.listener.changed();
  }
}
