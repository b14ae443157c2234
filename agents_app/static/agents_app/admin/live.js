// Keeps the parts of a page that are marked data-live up to date, and leaves its forms alone.
addEventListener("DOMContentLoaded", () => {
  const PAUSE = 2000;
  const source = document.querySelector("[data-version-url]");
  if (!source) return;
  const regions = (page) => [...page.querySelectorAll("[data-live]")];
  // As the server wrote them, so that a fold which has been opened is not taken for a change.
  const written = new WeakMap();
  for (const region of regions(document)) {
    for (const child of region.children) written.set(child, child.outerHTML);
  }

  async function read(url) {
    const response = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(30_000) });
    if (!response.ok) throw new Error(response.statusText);
    return response.text();
  }

  function merge(region, fresh) {
    const old = [...region.children];
    const wanted = [...fresh.children].map((child) => {
      const index = old.findIndex((each) => written.get(each) === child.outerHTML);
      if (index >= 0) return old.splice(index, 1)[0];
      written.set(child, child.outerHTML);
      return child;
    });
    for (const child of old) child.remove();
    wanted.forEach((child, index) => {
      if (region.children[index] !== child) region.insertBefore(child, region.children[index] ?? null);
    });
  }

  async function refresh() {
    if ((await read(source.dataset.versionUrl)) === source.dataset.version) return;
    const page = new DOMParser().parseFromString(await read(source.dataset.pageUrl), "text/html");
    const typing = document.activeElement.closest("#reply");
    const top = typing?.getBoundingClientRect().top;
    for (const region of regions(document)) {
      merge(region, regions(page).find((each) => each.dataset.live === region.dataset.live));
    }
    if (typing) scrollBy(0, typing.getBoundingClientRect().top - top);
    const marker = page.querySelector("[data-version-url]");
    if (marker) source.dataset.version = marker.dataset.version;
    else source.remove(); // The page will not change again.
  }

  async function keepRefreshing() {
    source.hidden = await refresh().then(() => true, () => false);
    if (source.isConnected) setTimeout(keepRefreshing, PAUSE);
  }
  setTimeout(keepRefreshing, PAUSE);
});
