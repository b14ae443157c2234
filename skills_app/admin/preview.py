"""What a page shows of a SKILL.md, which may have come from anywhere."""

import re
from typing import Any

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from skills_app.errors import SkillError
from skills_app.format import parse

# Past either limit, the text is shown as it was written.
MAX_RENDERED_CHARS = 100_000
MAX_TABLE_CELLS = 20_000


def preview(text: str, name: str = "") -> dict[str, Any]:
    try:
        document = parse(text.encode(errors="replace"), name)
        document = parse(text.encode(errors="replace"), document.name)  # it may be a renaming
    except SkillError as error:
        return {"error": str(error)}
    return {"document": document, "html": render(document.body)}


def render(body: str) -> SafeString:
    import nh3  # Every process loads the admin, and few show a preview.
    from markdown_it import MarkdownIt

    if len(body) > MAX_RENDERED_CHARS or _cells(body) > MAX_TABLE_CELLS:
        return format_html("<pre>{}</pre>", body)
    # Without images, a preview fetches nothing. Without reference links, one long address cannot
    # be multiplied into a huge page.
    parser = MarkdownIt("commonmark", {"html": False})
    parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
    html = nh3.clean(
        parser.render(body), url_schemes={"http", "https", "mailto"}, url_relative="deny"
    )
    return mark_safe(html)  # noqa: S308


def _cells(body: str) -> int:
    """At most. Short rows are padded to the header's width, so cells can outnumber characters."""
    blocks = (block.split("\n") for block in re.split(r"\n[ \t]*\n", body))
    return sum(len(rows) * max(row.count("|") for row in rows) for rows in blocks)
