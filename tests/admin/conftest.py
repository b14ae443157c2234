import pytest
from django.contrib.auth.models import Permission
from django.test import Client

from agents_app.engine import wakeups
from agents_app.models import AgentRecord

from .support import STOCK_LEVEL


@pytest.fixture(autouse=True)
def storeman(db):
    with wakeups.muted():
        yield AgentRecord.objects.create(slug="storeman", model="small", tools=[STOCK_LEVEL])


@pytest.fixture
def root(client, staff):
    client.force_login(staff)
    return client


@pytest.fixture
def page(page, live_server, root):
    """A browser tab in which the superuser is already signed in."""
    cookies = root.cookies.items()
    page.context.add_cookies(
        [{"name": name, "value": cookie.value, "url": live_server.url} for name, cookie in cookies]
    )
    return page


@pytest.fixture
def shoot(page, tmp_path):
    return lambda name: page.screenshot(
        path=tmp_path / f"{name}.png", full_page=True, caret="initial"
    )


@pytest.fixture
def limited(django_user_model):
    """Makes a client for a member of staff who has only the named permissions."""

    def sign_in(*codenames):
        user = django_user_model.objects.create_user("+".join(("staff", *codenames, "only")))
        user.is_staff = True
        user.save()
        user.user_permissions.set([Permission.objects.get(codename=name) for name in codenames])
        client = Client()
        client.force_login(user)
        client.user = user
        return client

    return sign_in
