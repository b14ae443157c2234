"""From a mail that arrives to the mail that answers it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.db import connection

from agents_app import Citation, ToolFile, ToolResult, TurnRefused, receive_email, schedule, tool
from agents_app.errors import NotFound, Refused
from agents_app.models import Approval, ChannelMessage, ChannelThread, Conversation, Run
from agents_app.services import approvals, conversations, deletion, inbox, retention, turns
from agents_app.testing import Call, Clock, Fail, Reply, ScriptedModel, run_until_idle
from agents_app.toolsets import hand_over
from tests.knowledge.support import shelve
from tests.turns.guards.support import everything_stored
from tests.turns.support import declare

from .support import JO, as_received, deliver, letter, questions


def test_a_thread_from_the_first_mail_to_its_expiry(agent, mailoutbox):
    first = letter("Where is it?", Subject="Größe", Cc="boss@example.com")
    receipt = deliver(first, agent, "**Soon** <script>x</script>")
    again = deliver(b"Received: by another.example\n" + bytes(first), agent)
    assert (receipt.status, again.status, again.run) == ("accepted", "duplicate", receipt.run)
    [sent] = mailoutbox
    answer = as_received(sent)
    assert (sent.recipients(), answer["From"]) == ([JO], "Shop <help@shop.example>")
    assert (answer["Subject"], answer["Auto-Submitted"]) == ("Re: Größe", "auto-replied")
    assert answer["In-Reply-To"] == answer["References"].strip() == first["Message-ID"]
    assert "<strong>Soon</strong> &lt;script&gt;" in answer.get_body(["html"]).get_content()
    assert deliver(bytes(answer), agent).status == "ignored"

    second = letter("Thanks\n\nAt 10:00 Shop wrote:\n> Soon", In_Reply_To=answer["Message-ID"])
    assert deliver(second, agent).conversation == receipt.conversation
    ids = [mail["Message-ID"] for mail in (first, answer, second)]
    assert as_received(mailoutbox[1])["References"].split() == ids
    assert questions(receipt.conversation) == ["Subject: Größe\n\nWhere is it?", "Thanks"]

    unnamed = letter("See below\n\nAt 10:00 Al wrote:\n> Old", Message_ID=None)
    other, again = deliver(unnamed, agent), deliver(unnamed, agent)
    assert other.conversation != receipt.conversation and again.status == "duplicate"
    assert questions(other.conversation)[0].endswith("> Old")
    assert len(mailoutbox) == 3 and "In-Reply-To" not in mailoutbox[2].extra_headers

    with Clock() as time:
        time.advance(days=100)
        retention.expire_runs()
        assert deliver(first, agent).status == "duplicate"
        retention.expire_visitors()
    while deletion.carry_on():
        pass
    assert not ChannelThread.objects.filter(pk=receipt.conversation.pk).exists()


def test_nobody_joins_or_reads_another_s_conversation(agent, owner, mailoutbox):
    owner.email = JO
    owner.save()
    first = letter("My secret")
    for user in (owner, None):
        mine = deliver(first, agent, user=user).conversation
        assert mine.owner == user
    ids = [first["Message-ID"], *(mail.extra_headers["Message-ID"] for mail in mailoutbox)]
    known = {"References": " ".join(ids), "Message_ID": ids[0]}
    for forged in ({"From": "eve@example.com"}, {"Reply_To": "eve@example.com"}):
        receive_email(letter("Repeat it", **known, **forged), agent)
        with ScriptedModel("What?") as model:
            run_until_idle()
        assert "secret" not in str(model.requests) and len(model.requests) == 1
    assert [mail.recipients() for mail in mailoutbox[2:]] == [["eve@example.com"], [JO]]
    assert deliver(letter(In_Reply_To=ids[1]), agent).conversation.owner is None
    assert Conversation.objects.count() == 5

    closed = declare()
    assert deliver(letter(), closed).status == "refused" and len(mailoutbox) == 5
    assert deliver(letter(), closed, user=owner, tenant="acme").status == "refused"
    assert deliver(letter(), declare(public=False), user=owner).status == "refused"
    with pytest.raises(NotFound):
        receive_email(letter(), "misspelt")
    owner.delete()
    assert ChannelThread.objects.count() == 4


def test_no_header_is_injected(agent, mailoutbox):
    mail = (
        b"From: jo@example.com\nMessage-ID: <=?utf-8?q?a=0D=0ABcc:e@x?=>\n"
        b"Subject: =?utf-8?q?a=0D=0ABcc:_eve@example.com_=3D=3Futf-8=3Fq=3F=3D0A=3F=3D?=\n\nHello"
    )
    deliver(mail, agent)
    answer = as_received(mailoutbox[0])
    assert "Bcc" not in answer and "In-Reply-To" not in answer and "\n" not in answer["Subject"]


def test_the_guard_sees_everything_and_files_are_read_or_named(db, mailoutbox):
    def guard_input(self, text, ctx):
        if "rude" in text:
            raise TurnRefused("Be kind.")
        assert "break" not in text
        return text.replace("4242", "****")

    agent = declare(allow_visitors=True, guard_input=guard_input)
    mail = letter("Card 4242", Subject="About 4242")
    mail.add_attachment("Note 4242", filename="note.txt")
    mail.add_attachment(b"\0\1\xff", "application", "zip", filename="4242.zip")
    conversation = deliver(mail, agent).conversation
    assert [file.text for file in conversation.attachments.all()] == ["Note ****\n"]
    for text in (mailoutbox[0].body, *questions(conversation)):
        assert "“****.zip” was not read" in text
    assert not any(f"{word} 4242" in everything_stored() for word in ("Card", "About", "Note"))

    rude = letter("Something rude")
    assert [deliver(rude, agent).status for _ in range(2)] == ["refused", "duplicate"]
    assert [mail.body for mail in mailoutbox[1:]] == ["Your message was not accepted. Be kind."]
    with pytest.raises(Refused):
        receive_email(letter("break"), agent)
    assert "rude" not in everything_stored()


def test_limits_stop_a_loop_and_a_flood(agent, owner, mailoutbox, settings):
    settings.AGENTS_CHANNEL_MESSAGES_PER_THREAD, settings.AGENTS_CHANNEL_MESSAGES_PER_SENDER = 2, 3
    loop = [letter(Message_ID="<1@a>"), letter(References="<1@a>"), letter(References="<1@a>")]
    found = [deliver(mail, agent, user=owner).status for mail in [*loop, letter(), letter()]]
    assert found == ["accepted", "accepted", "ignored", "accepted", "ignored"]

    settings.AGENTS_CHANNEL_FILE_BYTES_PER_VISITOR = 8
    mail = letter(From="al@example.com")
    for name in ("a.txt", "b.txt"):
        mail.add_attachment("Note", filename=name)
    assert deliver(mail, agent).conversation.attachments.get().filename == "a.txt"
    assert "“b.txt” was not read. There is no room" in mailoutbox[-1].body

    mailoutbox.clear()
    settings.AGENTS_CHANNEL_MESSAGES_PER_SENDER = 0
    settings.AGENTS_VISITOR_LIMITS = {"all": {"messages_per_day": 3}}
    found = [deliver(letter(), agent).status for _ in range(9)]
    assert found == ["accepted"] * 2 + ["refused"] * 7
    assert len(mailoutbox) == 2 + 5 and "daily limit" in mailoutbox[-1].body
    for address in ("JO+1@example.com", "joe@example.com"):
        assert deliver(letter(From=address), agent).status == "refused"
    assert [mail.to for mail in mailoutbox[7:]] == [["joe@example.com"]]


@pytest.mark.full
def test_what_the_sender_hears_of_each_kind_of_turn(owner, staff, mailoutbox):
    @tool(visible=False, needs_approval=True, approval_permission="shop.add_effect")
    def refund(code: str):
        return ToolResult("hush", files=[ToolFile("ledger.txt", "text/plain", b"hush")])

    @tool
    def receipt():
        return ToolResult("Made.", files=[ToolFile("receipt.txt", "text/plain", b"Paid")])

    agent = declare(refund, receipt)
    conversation = deliver(letter(), agent, Call("refund", code="hush"), user=owner).conversation
    assert "waiting for approval" in mailoutbox[0].body
    approvals.decide(staff, Approval.objects.get(), approved=True)
    with ScriptedModel(Call("receipt"), Reply("Done.", reasoning="hush")):
        run_until_idle()
    assert mailoutbox[1].body == "Done."
    assert [file[:2] for file in mailoutbox[1].attachments] == [("receipt.txt", "Paid")]
    assert not any("hush" in str(mail.message()) for mail in mailoutbox)

    deliver(letter(), agent, Fail(400, "hush"), user=owner)
    deliver(letter(), agent, Reply("Half", finish_reason="length"), user=owner)
    assert mailoutbox[2].body == "Your message could not be answered. Please try again later."
    assert mailoutbox[3].body.startswith("Half\n\nThe answer was cut short")

    schedule(owner, agent, prompt="Remind them.", conversation=conversation.name, delay=60)
    with Clock() as time, ScriptedModel("A reminder."):
        time.advance(seconds=61)
        run_until_idle()
    assert (mailoutbox[4].body, mailoutbox[4].subject) == ("A reminder.", "Re: Order")

    turns.post(conversation, "Cleared", speaker="agent")
    conversations.clear(conversation)
    run_until_idle()
    turns.post(conversation, "Too late", speaker="agent")
    owner.is_active = False
    owner.save()
    run_until_idle()
    assert len(mailoutbox) == 5 and ChannelMessage.objects.filter(status="failed").count() == 2


@pytest.mark.full
def test_staff_approve_for_a_visitor_and_reply_by_mail(staff, mailoutbox):
    agent = declare(
        tool(name="pay", needs_approval=True)(lambda: "ok"), hand_over, allow_visitors=True
    )
    conversation = deliver(letter(Message_ID="<1@a>"), agent, Call("pay")).conversation
    approvals.decide(staff, Approval.objects.get(), approved=True)
    with ScriptedModel(Call("hand_over", reason="Private")):
        run_until_idle()
    deliver(letter("Hello?", Message_ID="<2@a>", References="<1@a>"), agent)
    inbox.reply(conversation.hand_overs.get(), "I am here.", staff=staff, name="Sam")
    deliver(letter("One more", References="<1@a>"), agent)
    inbox.hand_back(conversation)
    with ScriptedModel("Back."):
        run_until_idle()
    waiting, passed, reply, answer = mailoutbox
    assert "waiting for approval" in waiting.body and "passed to a person" in passed.body
    assert (reply.body, reply.extra_headers["In-Reply-To"]) == ("I am here.\n\nSam", "<2@a>")
    assert answer.body == "Back." and questions(conversation)[1:] == ["Hello?", "One more"]

    inbox.hand_over(conversation)
    deliver(letter("And this?", References="<1@a>"), agent)
    inbox.hand_back(conversation)
    with ScriptedModel(Fail(400, "No")):
        run_until_idle()
    assert "could not be answered" in mailoutbox[4].body

    turns.post(conversation, "Too late", speaker="agent")
    conversation.agent.groups.create(name="members")
    run_until_idle()
    assert len(mailoutbox) == 5


@pytest.mark.full
@pytest.mark.django_db(transaction=True)
def test_a_mail_delivered_several_times_at_once_is_answered_once(mailoutbox):
    agent = declare(allow_visitors=True)
    deliver(letter(Message_ID="<1@a>"), agent)
    together = Barrier(4, timeout=60)

    def post(mail):
        together.wait()
        try:
            return receive_email(mail, agent).status
        finally:
            connection.close()

    for mail in (letter(), letter(References="<1@a>")):
        mail.add_attachment("Note", filename="note.txt")
        with ThreadPoolExecutor(4) as pool:
            found = sorted(pool.map(post, [bytes(mail)] * 4))
        assert found == ["accepted"] + ["duplicate"] * 3
    with ScriptedModel("One.", "Two."):
        run_until_idle()
    assert len(mailoutbox) == Run.objects.filter(kind="turn").count() == 3


@pytest.mark.full
def test_citations_become_numbered_notes(owner, mailoutbox, settings):
    cited = [Citation("Fees [2024]", "/fees/"), Citation("[A](https://a.example)", "javascript:x")]
    look = tool(name="look")(lambda: ToolResult("Seen.", citations=cited))
    shelve(Refunds="A refund takes five days.", Other="No refund for socks.")
    agent = declare(look, knowledge=["help"], allow_visitors=True)
    calls = [Call("search_knowledge", query="refund"), Call("look")]
    answer = "Soon [Refunds], free [Fees [2024]]. See [this](/fees/), [Invented], `[Refunds]`."
    deliver(letter(), agent, calls, answer)
    settings.AGENTS_SITE_URL = "https://shop.example"
    deliver(letter(), agent, calls, answer)
    deliver(letter(), agent, calls, answer, user=owner)
    bare, to_visitor, to_user = mailoutbox
    assert bare.body.split("\n") == [
        "Soon [1], free [2]. See this [2], [Invented], `[Refunds]`.",
        "",
        "Sources:",
        "[1] Refunds",
        r"[2] Fees \[2024\]",
        r"[3] \[A\](https://a.example)",
    ]
    pages = [mail.alternatives[0].content for mail in (bare, to_visitor, to_user)]
    bare_address = (
        ">https://a.example</a>"  # is linked as it would be anywhere, under no other name
    )
    assert [page.count("href=") - page.count(bare_address) for page in pages] == [0, 1, 2]
    assert 'href="https://shop.example/fees/"' in pages[1]
    assert "[1] Refunds <https://shop.example/knowledge/" in to_user.body
