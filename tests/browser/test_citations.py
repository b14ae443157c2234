from playwright.sync_api import expect

from agents_app.testing import Call

INVENTED = "https://example.com/knowledge/00000000-0000-0000-0000-000000000000/0/"


def test_only_what_a_tool_cited_is_a_link(chat, site, script, tmp_path):
    text = f"[Refunds], [this](/help/refunds/), [Fees], [<b>Trap], `[Refunds]`, [x]({INVENTED})."
    script.on("How long?", Call("find_article"), f"{text} [Terms [v2.1]]")
    chat.say("How long?")
    for _view in ("live", "reloaded"):
        chat.expect_finished("Refunds, this, [Fees], [<b>Trap], [Refunds], x. Terms [v2.1]")
        expect(chat.page.locator(".ac-sources li")).to_have_text(
            ["Refunds", "<b>Trap", "Terms [v2.1]"]
        )
        links = chat.page.locator(".ac-parts a[href]").evaluate_all("all => all.map(a => a.href)")
        assert links == [f"{site.url}/help/refunds/"] * 5
        chat.photograph(tmp_path / "page")
        chat.page.reload()
