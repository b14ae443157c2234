import re
from datetime import timedelta

import pytest
from django.utils.html import escape, strip_tags

from agents_app.models import AgentVersion, Feedback, Run
from agents_app.services import feedback

from .support import HOSTILE, ask, queries, url

pytestmark = pytest.mark.full


def test_staff_find_read_and_deal_with_a_bad_rating(root, owner, limited):
    good, bad, unrated = (ask(owner, "Nails?", f"{n} left", conversation=n) for n in "123")
    feedback.rate(good, 1)
    few = len(queries(root, url("feedback")))
    rating = feedback.rate(bad, -1, HOSTILE)[0]
    assert len(queries(root, url("feedback"))) == few

    def found(model, query):
        return list(root.get(f"{url(model)}?{query}").context["cl"].result_list)

    for value, run in (("good", good), ("bad", bad), ("none", unrated)):
        assert found("run", f"rating={value}") == [run]
        assert found("conversation", f"rating={value}") == [run.conversation]
    assert found("feedback", "q=onerror") == found("feedback", "score__exact=-1") == [rating]
    page = url("feedback", "change", rating)
    others = url("run", "change", bad), url("conversation", "change", bad.conversation)
    for address in (url("feedback"), page, *others):
        assert escape(HOSTILE) in root.get(address).text
    assert "2 left" in root.get(page).text and "A bad answer from storeman v" in root.get(page).text

    reader = limited("view_feedback")
    assert "2 left" not in reader.get(page).text
    assert reader.get(url("feedback", "versions")).status_code == 403
    assert reader.post(url("feedback", "handle", rating)).status_code == 403
    assert "onerror" not in limited("view_run").get(others[0]).text
    root.post(url("feedback", "handle", rating))
    assert found("feedback", "handled=yes") == [rating]


def test_results_by_version(root, owner, storeman):
    runs = [ask(owner, "Nails?", "Some") for _turn in range(4)]
    old, new = (AgentVersion.objects.create(agent=storeman, number=n, digest=n) for n in (8, 9))
    for run, version, score in zip(runs, (old, old, old, new), (-1, -1, 1, 1), strict=True):
        began = run.ended_at - timedelta(seconds=2)
        Run.objects.filter(pk=run.pk).update(version=version, cost=1, started_at=began)
        feedback.rate(run, score)
    Run.objects.filter(pk=runs[0].pk).update(status="failed")
    Run.objects.create(kind="turn", parent=runs[3], root=runs[3], cost=2)
    page = root.get(url("feedback", "versions")).text
    cells = " ".join(strip_tags(page.partition("Mean time")[2]).replace("USD", "").split())
    assert cells.startswith(
        "storeman v9 1 1 0 100% 0 3.00 2.0 s storeman v8 3 1 2 33% 1 (33.3%) 1.00 2.0 s"
    )
    link = re.search(r'href="([^"]*score__exact[^"]*)"', page)[1].replace("&amp;", "&")
    assert {*root.get(link).context["cl"].result_list} == {*Feedback.objects.filter(score=-1)}
