"""Accessibility checks by axe-core, whose script comes from a development dependency."""

from importlib.resources import files

VIEWS = [(scheme, width) for scheme in ("light", "dark") for width in (1280, 390)]
# A colour that is still changing would be measured halfway.
RUN = """async (within) => {
  const ending = document.getAnimations().filter((a) => a.effect.getTiming().iterations < Infinity);
  for (const animation of ending) animation.finish();
  const { violations } = await axe.run(within ?? document, { resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) => nodes
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ target, failureSummary }) => `${id} at ${target}: ${failureSummary}`));
}"""


def violations(page, within=None, views=VIEWS):
    """The serious and critical ones, in each colour scheme and width. `within` is a selector."""
    if not page.evaluate("'axe' in window"):
        page.evaluate((files("axe_playwright_python") / "axe.min.js").read_text("utf-8"))
    found, size = [], page.viewport_size
    for scheme, width in views:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        found += [f"{scheme}, {width} px: {each}" for each in page.evaluate(RUN, within)]
    page.set_viewport_size(size)
    page.emulate_media(color_scheme="light")
    return found
