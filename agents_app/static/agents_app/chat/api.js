const PATIENCE_MS = 15_000; // a dead link gives no error of its own for minutes

/** The REST routes that the page uses. A failure's message is fit to show. */
export class Api {
  /** `text(key)` words a failure that came without a reason. A visitor has no `signIn`. */
  constructor(url, signIn, text, tenant) {
    Object.assign(this, { url, signIn, text, tenant });
  }

  conversations(next, filters = {}) {
    // Only the cursor is taken: behind a proxy, the link may name the wrong scheme or host.
    const query = next ? new URL(next, location).searchParams : new URLSearchParams(filters);
    query.set("tenant", this.tenant);
    return this.#call("GET", `conversations/?${query}`);
  }

  /** Which visitor this browser is. With `begin`, it becomes one if it is none. */
  visit({ agent, name }, invitation, begin) {
    const query = new URLSearchParams({ agent, name, tenant: this.tenant, invitation });
    return this.#call(begin ? "POST" : "GET", `?${query}`);
  }

  search(text) {
    const query = new URLSearchParams({ search: text, tenant: this.tenant });
    return this.#call("GET", `conversations/?${query}`);
  }

  exportUrl(id, format) {
    return `${this.url}conversations/${id}/export/?as=${format}`;
  }

  rename(id, title) {
    return this.#call("PATCH", `conversations/${id}/`, { title });
  }

  pin(id, pinned) {
    return this.#call("PATCH", `conversations/${id}/`, { pinned });
  }

  remove(id) {
    return this.#call("DELETE", `conversations/${id}/`);
  }

  /** A new conversation with the messages up to this one. */
  copy(id, messageId, title) {
    return this.#call("POST", `conversations/${id}/messages/${encodeURIComponent(messageId)}/copy/`, { title });
  }

  messagesBefore(id, before) {
    const query = new URLSearchParams({ before, html: 1 });
    return this.#call("GET", `conversations/${id}/messages/?${query}`);
  }

  async compaction(conversationId, id) {
    const query = new URLSearchParams({ id });
    const page = await this.#call("GET", `conversations/${conversationId}/compactions/?${query}`);
    return page.results[0];
  }

  /** All that the agent has. */
  memories(agent) {
    return this.#all("memories/", { agent });
  }

  /** Those that have not ended. */
  async liveSchedules() {
    const statuses = ["active", "paused", "set_aside"];
    return (await Promise.all(statuses.map((status) => this.#all("schedules/", { status })))).flat();
  }

  cancelSchedule(id) {
    return this.#call("DELETE", `schedules/${id}/`);
  }

  async #all(path, filters) {
    const found = [];
    let query = new URLSearchParams({ ...filters, tenant: this.tenant, limit: 200 });
    while (query) {
      const { results, next } = await this.#call("GET", `${path}?${query}`);
      found.push(...results);
      query = next && new URL(next, location).searchParams;
    }
    return found;
  }

  memoriesExportUrl(agent) {
    return `${this.url}memories/export/?${new URLSearchParams({ agent, tenant: this.tenant })}`;
  }

  editMemory(id, text) {
    return this.#call("PATCH", `memories/${id}/`, { text });
  }

  removeMemory(id) {
    return this.#call("DELETE", `memories/${id}/`);
  }

  attach({ agent, name }, file) {
    const form = new FormData();
    form.set("agent", agent);
    form.set("conversation", name);
    form.set("tenant", this.tenant);
    form.set("file", file);
    return this.#call("POST", "attachments/", form);
  }

  detach(id) {
    return this.#call("DELETE", `attachments/${id}/`);
  }

  async #call(method, path, body) {
    let response = await this.#fetch(method, path, body);
    // Signing in again, in any tab, changes the token that a write needs.
    if (this.signIn && [401, 403].includes(response?.status)) {
      if (!(await this.signIn.check(response.status === 403))) throw new Error(this.text("unreachable"));
      if (this.signIn.problem) throw new Error(this.text(this.signIn.problem));
      response = await this.#fetch(method, path, body);
    }
    const data = await response?.json().catch(() => null);
    if (response?.ok && (data || response.status === 204)) return data;
    const { code, message } = data?.error ?? {};
    if (code === "unauthenticated" && this.signIn) throw new Error(this.text("signedOut"));
    if (message?.startsWith("CSRF")) throw new Error(this.text("unverified"));
    const reason = message ?? this.text(response?.status === 413 ? "tooLargeForServer" : "unreachable");
    throw Object.assign(new Error(reason), { code });
  }

  #fetch(method, path, body) {
    const isForm = body instanceof FormData;
    return fetch(this.url + path, {
      method,
      signal: AbortSignal.timeout(PATIENCE_MS + (isForm ? uploadTime(body) : 0)),
      body: isForm ? body : JSON.stringify(body),
      headers: {
        Accept: "application/json",
        ...(isForm ? {} : { "Content-Type": "application/json" }),
        ...this.signIn?.headers,
      },
    }).catch(() => null);
  }
}

/** A visitor has no list of conversations. */
export class VisitorApi extends Api {
  async conversations() {
    return { results: [], next: null };
  }
}

/** Milliseconds for a poor link to carry the file, and for the server to examine it. */
function uploadTime(form) {
  return 60_000 + Math.ceil(form.get("file").size / 5);
}
