import { setChildren, setText } from "./dom.js";

const UUID_FOLDER = /^([0-9a-f-]{36})\/(\w+\/)?$/;

/** The {id, path} of one of this site's attachments. A part's URL may be anything a client sent. */
export function locate(url, apiUrl) {
  if (typeof url !== "string" || !URL.canParse(url, location)) return undefined;
  const { origin, pathname: path } = new URL(url, location);
  const folder = `${apiUrl}attachments/`;
  if (origin !== location.origin || !path.startsWith(folder)) return undefined;
  const id = path.slice(folder.length).match(UUID_FOLDER)?.[1];
  return id && { id, path };
}

export function filesOf(message) {
  return message.parts.filter((part) => part.type === "file");
}

/** The files of a tool's output. Any tool could imitate the form, so each URL is made here. */
export function filesIn(output, contentUrl) {
  const parts = output?.attachments;
  if (!Array.isArray(parts) || !("result" in output) || Object.keys(output).length !== 2) return [];
  const ids = parts.map((part) => part?.type === "file" && part.providerMetadata?.agents?.id);
  if (!ids.every((id) => UUID_FOLDER.test(`${id}/`))) return [];
  return parts.map((part, index) => ({ ...part, url: contentUrl(ids[index]) }));
}

export function sizeOf(part) {
  return part.providerMetadata?.agents?.size;
}

/** The sentences that say what of a file could not be read. */
export function unreadOf(part) {
  const unread = part?.providerMetadata?.agents?.unread;
  return Array.isArray(unread) ? unread : [];
}

/** Fills in the name, size and thumbnail that chips and messages both have. */
export function describe(ui, view, { filename, mediaType, size, path, providerMetadata }) {
  setText(view.name, String(filename || ui.text("file")));
  const facts = [Number.isFinite(size) && ui.size(size), unreadOf({ providerMetadata }).join(" ")];
  setText(view.size, facts.filter(Boolean).join(" · "));
  if (!path || !String(mediaType).startsWith("image/") || view.thumbnail.src) return;
  view.thumbnail.onerror = () => (view.thumbnail.hidden = true);
  Object.assign(view.thumbnail, { src: path, hidden: false });
}

/** Shows a message's files in `list`. */
export function attachmentList(ui, actions, list) {
  let shown = "";

  function update(message) {
    const files = filesOf(message);
    const key = files.map((part) => `${part.url} ${sizeOf(part)}`).join();
    list.hidden = !files.length;
    if (key === shown) return;
    shown = key;
    setChildren(list, files.map(item));
  }

  function item(part) {
    const view = ui.piece("attachment");
    const path = actions.locate(part.url)?.path;
    if (path) view.link.href = path;
    describe(ui, view, { ...part, size: sizeOf(part), path });
    return view.element;
  }

  return { update };
}
