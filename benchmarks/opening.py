"""How long the chat page takes to open a conversation of 2,000 messages, and one of 20.

``python -m benchmarks.opening`` fills both with real turns, and opens each in Chromium. It does so
again once they have edited versions, and once more with nearly all of each in a hidden version.
"""

import argparse
import statistics
import sys
from typing import Any

from playwright.sync_api import Page

from agents_app.testing import ScriptedModel
from benchmarks.narrow_model import Narrow
from benchmarks.stack import Api, Postgres, Stack
from benchmarks.stack.browser import chromium

TARGET = 2.0
SHORT = 20  # messages
EDITED = 5  # of the last questions
WINDOW = 8000  # tokens
ANSWER = """\
There is **plenty** of each on the shelves, and more is on its way.

- Nails: 41 boxes, beside the door
- Screws: 17 boxes, under the label `S2`

That answers “{question}”"""
# Notes when the first frame that holds answers has been painted.
STOPWATCH = """
window.opened = new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (!document.querySelector(".ac-prose")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve({
      ms: performance.now(),
      last: [...document.querySelectorAll(".ac-prose")].at(-1).textContent,
    })));
  });
  observer.observe(document, { childList: true, subtree: true });
});
"""


def answer(body: dict[str, Any]) -> str:
    return ANSWER.format(question=body["messages"][-1]["content"].splitlines()[-1])


class Conversation:
    def __init__(self, api: Api, name: str, messages: int) -> None:
        self.api, self.name = api, name
        for turn in range(messages // 2):
            self.last_question = f"What is in stock on day {turn}?"
            run = completed(api.submit("stock", self.last_question, name, wait=60))
        self.path = f"conversations/{run['conversation_id']}/messages/"

    def questions(self) -> list[str]:
        """The ids of those that are shown, oldest first."""
        found: list[dict[str, Any]] = []
        url = f"{self.path}?limit=200"
        while url:
            page = self.api.http.get(url).raise_for_status().json()
            found, url = found + page["results"], page["next"]
        return [message["id"] for message in reversed(found) if message["role"] == "user"]

    def edit(self, question: str) -> None:
        self.last_question = f"And what is on order, since {question}?"
        reply = self.api.http.post(
            f"{self.path}{question}/edit/", json={"text": self.last_question}
        )
        completed(self.api.wait(reply.raise_for_status().json()["id"]))

    def edit_and_return(self, question: str) -> None:
        last = self.last_question
        self.edit(question)
        show = f"{self.path}{self.questions()[-1]}/show/"
        self.api.http.post(show, json={"version": 0}).raise_for_status()
        self.last_question = last

    def open(self, page: Page, url: str) -> float:
        """Milliseconds from the start of navigation until the last answer is painted."""
        page.goto("about:blank")
        page.goto(f"{url}/chat/stock/{self.name}/")
        page.wait_for_selector(".ac-prose", state="attached")
        opened = page.evaluate("window.opened")
        if self.last_question not in opened["last"]:
            raise RuntimeError(f"The page of {self.name} did not end with its last answer.")
        return float(opened["ms"])


def completed(run: dict[str, Any]) -> dict[str, Any]:
    if run["status"] != "completed":
        raise RuntimeError(f"A turn did not complete: {run}")
    return run


def compare(label: str, page: Page, url: str, pair: list[Conversation], repeats: int) -> float:
    """They take turns, so that a busy moment slows both. The first round only warms up."""
    rounds = [[each.open(page, url) for each in pair] for _ in range(repeats + 1)][1:]
    short, long = (float(statistics.median(times)) for times in zip(*rounds, strict=True))
    print(f"{label:<38}{short:>11.0f} ms{long:>13.0f} ms{long / short:>8.2f}", flush=True)
    return long / short


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    if options.messages < SHORT or options.repeats < 1:
        parser.error(f"--messages must be at least {SHORT}, and --repeats at least 1")
    with (
        chromium() as browser,
        ScriptedModel(respond=Narrow(WINDOW, answer)) as model,
        Postgres(fsync=True) as postgres,
    ):
        env = {"AGENTS_MODEL": "scripted", "OPENAI_BASE_URL": model.base_url}
        with Stack(postgres, settings="benchmarks.settings", env=env) as stack:
            stack.start_web()
            stack.start_worker()
            password, api = stack.user("alice"), stack.api("alice")
            pair = [Conversation(api, "short", SHORT), Conversation(api, "long", options.messages)]

            page = browser.new_page()
            page.goto(f"{stack.url}/accounts/login/")
            page.get_by_label("Username").fill("alice")
            page.get_by_label("Password").fill(password)
            page.get_by_role("button", name="Sign in").click()
            page.wait_for_url("**/chat/")
            page.add_init_script(STOPWATCH)

            print(f"{'':<38}{SHORT:>5} messages{options.messages:>7,} messages   ratio")
            ratios = [compare("No versions", page, stack.url, pair, options.repeats)]
            for each in pair:
                for question in each.questions()[-EDITED:]:
                    each.edit_and_return(question)
            label = f"The last {EDITED} questions have versions"
            ratios.append(compare(label, page, stack.url, pair, options.repeats))
            for each in pair:
                each.edit(each.questions()[1])
            label = "All but 2 are in a hidden version"
            ratios.append(compare(label, page, stack.url, pair, options.repeats))
    print(f"The worst ratio is {max(ratios):.2f} (target {TARGET}).")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
