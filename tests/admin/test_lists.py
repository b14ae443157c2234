import pytest
from django.contrib.auth.models import Group

from agents_app.admin.base import CappedPaginator
from agents_app.auth import tokens
from agents_app.models import AgentRecord, Allowance, Price
from agents_app.services import schedules, turns
from agents_app.testing import Call, Fail

from .support import ask, queries, url

MODELS = ("agentrecord", "conversation", "run", "incident", "apitoken", "approval", "schedule")
MODELS += ("price", "allowance", "dailyusage")


def test_query_counts_stay_flat(root, owner, storeman, django_user_model):
    run = ask(owner, "Hello", "Hi.")
    tokens.create(owner)
    schedules.schedule(owner, "storeman", "Later", delay=600, conversation="later")
    addresses = [
        *map(url, MODELS),
        url("conversation", "change", run.conversation),
        url("agentrecord", "delete", storeman),
    ]
    root.get(addresses[0])  # A process loads the site's skills once.
    few = [len(queries(root, address)) for address in addresses]
    for name in "abcde":
        user = django_user_model.objects.create_user(name)
        tokens.create(user)
        agent = AgentRecord.objects.create(slug=name)
        turns.submit(user, name, "Hello")
        agent.groups.add(Group.objects.create(name=name))
        Allowance.objects.create(user=user)
        Price.objects.create(model=name, input=1, output=1)
        ask(user, "Hello")
        schedules.schedule(user, "storeman", "Later", delay=600)
    turns.submit(owner, "storeman", "Queued")
    assert [len(queries(root, address)) for address in addresses] == few


def test_a_run_page_costs_the_same_with_more_steps(root, owner):
    ask(owner, "Hello", "Hi.")  # A later turn reads its requests from the turns before it.
    short = ask(owner, "Hello", "Hi.")
    long = ask(owner, "Hello", *[Call("stock_level", item=item) for item in "abc"], "Hi.")
    counts = {len(queries(root, url("run", "change", run))) for run in (short, long)}
    assert len(counts) == 1


def test_counting_stops_at_the_cap(root, owner, monkeypatch):
    monkeypatch.setattr(CappedPaginator, "cap", 2)
    for name in "abc":
        ask(owner, "Hello", conversation=name)
    for model in ("run", "conversation"):
        made = queries(root, url(model) + "?_facets=1")
        assert any(sql.endswith("LIMIT 2") for sql in made)
        assert not any("COUNT(" in sql for sql in made)
        assert "The list stops here" in root.get(url(model)).text


@pytest.mark.parametrize("model", MODELS)
def test_a_list_needs_its_view_permission(limited, model):
    assert limited().get(url(model)).status_code == 403
    assert limited(f"view_{model}").get(url(model)).status_code == 200


def test_a_username_or_an_id_spares_the_search_for_text(root, owner):
    chat = ask(owner, "Hello").conversation
    for term in (owner.username, str(chat.pk)[:8]):
        address = f"{url('conversation')}?q={term}"
        assert list(root.get(address).context["cl"].result_list) == [chat]
        assert not any(" LIKE " in sql for sql in queries(root, address))


def test_a_customer_is_found_by_name_or_email_in_any_case(root, owner, outsider):
    owner.email = "Pat@example.com"
    owner.save()
    run, _other = ask(owner, "Hello"), ask(outsider, "Hello")
    for model, row in [("conversation", run.conversation), ("run", run)]:
        for term in (" pat@Example.com ", "OWNER"):
            assert list(root.get(url(model), {"q": term}).context["cl"].result_list) == [row]
    theirs = f"{url('conversation')}?owner={owner.pk}"
    assert theirs in root.get(url("conversation", "change", run.conversation)).text
    assert list(root.get(theirs).context["cl"].result_list) == [run.conversation]


def test_the_list_of_runs_says_why_one_failed(root, owner):
    ask(owner, "Hello", Fail(401))
    assert "model_auth" in root.get(url("run")).text


def test_a_word_that_starts_an_id_is_still_found_in_titles(root, owner):
    first, second = (ask(owner, "Hello", conversation=name).conversation for name in "ab")
    word = str(first.pk)[:4]
    second.title = f"About {word}"
    second.save(update_fields=["title"])
    found = root.get(url("conversation"), {"q": word}).context["cl"].result_list
    assert set(found) == {first, second}
