import threading

from playwright.sync_api import expect

from agents_app.testing import Call, Fail, Reply
from agents_app.testing.playback import is_nudge
from tests.stack.fixtures import sign_in

WORDS = [f"word{number}" for number in range(40)]
WHOLE = " ".join(WORDS)
HALF = " ".join(WORDS[:20])
HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'


def words_of(message):
    """What was typed, which follows the text of any files."""
    content = message["content"]
    text = content if isinstance(content, str) else content[-1].get("text", "A file")
    return text.split('"]\n\n')[-1]


class Script:
    """Answers each question with its replies in order, and then repeats the last."""

    def __init__(self):
        self.replies = {}
        self.summary = "A summary."
        self.last_request = None
        self.titles = {}

    def on(self, question, *replies):
        self.replies[question] = list(replies)

    def held(self, question, *later):
        """Answer with HALF, and with the rest of WHOLE once the returned event is set."""
        release = threading.Event()
        self.on(question, Reply(WHOLE, hold=(20, release)), *later)
        return release

    def title(self, body):
        """Most conversations get none, and keep their first question as their title."""
        question = body["messages"][-1]["content"].removeprefix("User: ").partition("\n")[0]
        return self.titles.get(question, Fail(400, "No title."))

    def respond(self, body):
        if body["messages"][0]["content"][:13] == "You summarise":
            return self.summary
        self.last_request = body
        asked = [words_of(m) for m in body["messages"] if m["role"] == "user" and not is_nudge(m)]
        replies = self.replies.get(asked[-1], [f"Re: {asked[-1]}"])
        return replies.pop(0) if len(replies) > 1 else replies[0]


class ChatPage:
    def __init__(self, page, agent="assistant", problems=None):
        self.page, self.agent = page, agent
        self.problems = [] if problems is None else problems
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", lambda log: log.type == "error" and self.problems.append(log.text))
        self.input = page.get_by_role("textbox", name="Message")
        self.questions = page.locator(".ac-bubble")
        self.answers = page.locator(".ac-prose")
        self.recovering = page.locator(".ac-recovering:visible")
        self.failure = page.locator(".ac-failure:visible")

    def sign_in(self, site, username, **options):
        self.username = username
        sign_in(self.page, site.url, username, site.user(username, **options))
        expect(self.page.get_by_role("heading", name="What can I help with?")).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def say(self, text):
        agent = self.page.locator(f"input[value={self.agent}]")
        if agent.is_visible():
            agent.check()
        self.input.fill(text)
        self.input.press("Enter")

    def second_tab(self):
        """On the same conversation. Its problems count as this tab's."""
        other = ChatPage(self.page.context.new_page(), self.agent, self.problems)
        other.page.goto(self.page.url)
        return other

    def photograph(self, path):
        """For a person to look at. On a phone, nothing may stick out sideways."""
        page, size = self.page, self.page.viewport_size
        page.screenshot(path=f"{path}-desktop.png")
        page.set_viewport_size({"width": 375, "height": 700})
        page.emulate_media(color_scheme="dark")
        page.screenshot(path=f"{path}-phone.png")
        assert page.locator(".ac-scroller").evaluate("e => e.scrollWidth <= e.clientWidth")
        page.set_viewport_size(size)
        page.emulate_media(color_scheme="light")

    def expect_finished(self, *answers):
        expect(self.answers).to_have_text(list(answers))
        expect(self.button("Regenerate")).to_be_visible()
        expect(self.answers).to_have_text(list(answers))


REFUND = Call("refund_order", order="A-1042", cents=4900)
HOST = "document.querySelector('.agents-chat').chat"
REGISTER = f"""() => {{
  window.ran = [];
  for (const name of ["locate", "broken", "count_boxes"]) {{
    {HOST}.registerTool({{name, description: "A tool", async handler(input) {{
      ran.push(name);
      if (name === "broken") throw new Error("No signal");
      return {{city: input.near}};
    }}}});
  }}
}}"""


def states(chat):
    return chat.page.locator(".ac-tool .ac-pill")


def parcel(**more):
    address = {"street": "Storgata 1", "postCode": "0155"}
    items = [{"sku": "TENT-2", "quantity": 1}, {"sku": "PEG", "quantity": 12}]
    return Call("ship_parcel", address=address, items=items, express=True, note="", **more)
