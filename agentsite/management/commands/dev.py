import os
import socket
import sys
from argparse import ArgumentParser
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import connection
from filelock import FileLock, Timeout

from agents_app.conf import conf
from agents_app.knowledge.documents import collection_named
from agents_app.services.knowledge import import_folder
from agentsite import demo_model
from agentsite.agents import Assistant
from agentsite.demo import declare_shop
from agentsite.environment import stored_secret
from agentsite.models import Order

USERNAME = "admin"
SAMPLE_ORDERS = [
    ("1041", "Brass storm lantern", "64.00", Order.Status.DELIVERED),
    ("1042", "Enamel kettle", "38.50", Order.Status.DELIVERED),
    ("1043", "Wool blanket", "89.00", Order.Status.SHIPPED),
]

REAL_MODELS = """\
  To use a real model, start again with one of these in the environment:
    OpenAI     AGENTS_MODEL=<model> OPENAI_API_KEY=sk-...
    Anthropic  AGENTS_MODEL=<model> AGENTS_API=anthropic ANTHROPIC_API_KEY=sk-ant-...
    Ollama     AGENTS_MODEL=llama3.2 OPENAI_BASE_URL=http://127.0.0.1:11434/v1
    vLLM       AGENTS_MODEL=<served model> OPENAI_BASE_URL=http://127.0.0.1:8001/v1
    llama.cpp  AGENTS_MODEL=local OPENAI_BASE_URL=http://127.0.0.1:8080/v1
  docs/models.md names a current OpenAI model, and lists more providers.
"""


class Command(BaseCommand):
    help = "Migrate, create a sign-in, and serve the site with its worker in one process."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        if not settings.EMBEDDED:
            raise CommandError(
                "dev runs the embedded stack, but DATABASE_URL and REDIS_URL are set. Unset them, "
                "or run `uvicorn agentsite.asgi:application` and `celery -A agentsite worker`."
            )
        with listen(port) as listener, lock_data_dir():
            model = choose_model()
            Assistant.skill_scripts = True  # Only here: in production, staff decide.
            declare_shop()
            call_command("migrate", interactive=False, verbosity=0)
            sign_in = ensure_superuser()
            seed_orders()
            seed_help()
            connection.close()
            self.serve(
                listener,
                f"\n  Chat     http://127.0.0.1:{listener.getsockname()[1]}/chat/"
                f"\n  Admin    http://127.0.0.1:{listener.getsockname()[1]}/admin/"
                f"\n  Sign in  {sign_in}"
                f"\n  Model    {model}"
                f"\n  Process  {os.getpid()}\n\n"
                f"  Try `kill -9 {os.getpid()}` mid-answer, then start again: the answer goes on.\n"
                + (f"\n{REAL_MODELS}" if conf.DEMO else ""),
            )

    def serve(self, listener: socket.socket, banner: str) -> None:
        stdout = self.stdout

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                if self.started:
                    stdout.write(banner)
                    stdout.flush()

        config = uvicorn.Config(
            "agentsite.asgi:application",
            log_config=None,
            lifespan="on",
            # Event streams never end by themselves, and their clients resume.
            timeout_graceful_shutdown=1,
        )
        server = Server(config)
        with suppress(KeyboardInterrupt):
            server.run([listener])
        if not server.started:
            raise CommandError("The server did not start; see the log above.")


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno or 0) if isinstance(error, OSError) else "No such port"
        raise CommandError(
            f"Cannot listen on port {port}: {reason}. "
            "Choose another with `--port N` or `make dev PORT=N`."
        ) from None


def lock_data_dir() -> AbstractContextManager[object]:
    """Embedded processes share no broker or channel layer, so two would miss each other's news."""
    try:
        return FileLock(settings.AGENTS_DATA_DIR / "dev.lock").acquire(blocking=False)
    except Timeout:
        raise CommandError(
            f"Another dev server is using {settings.AGENTS_DATA_DIR}. "
            "Stop it, or set AGENTS_DATA_DIR to another folder."
        ) from None


def choose_model() -> str:
    """Start the demo model if none is configured, and describe the one in use."""
    if conf.MODEL:
        return conf.MODEL
    if conf.API_KEY or conf.BASE_URL:
        variable = "OPENAI_BASE_URL" if conf.BASE_URL else "OPENAI_API_KEY"
        raise CommandError(
            f"{variable} is set but AGENTS_MODEL is not. Set AGENTS_MODEL to the name of the "
            f"model, or unset {variable} to try the scripted demo."
        )
    settings.AGENTS_BASE_URL = demo_model.start()
    settings.AGENTS_MODEL = "demo"
    settings.AGENTS_DEMO = True
    return "a scripted demo, not a real model"


def ensure_superuser() -> str:
    """Create the sign-in once and describe it. Setting the password again would end sessions."""
    password = stored_secret(settings.AGENTS_DATA_DIR / "admin_password", nbytes=12)
    users = get_user_model().objects
    user = users.filter(username=USERNAME).first()
    if user is None:
        users.create_superuser(USERNAME, password=password)
    elif not user.check_password(password):
        return f"{USERNAME}, with the password you set (`manage.py changepassword {USERNAME}`)"
    return f"{USERNAME} / {password}"


def seed_orders() -> None:
    """For the support agent. An order that is already there keeps its status."""
    customer = get_user_model().objects.get(username=USERNAME)
    orders = [
        Order(customer=customer, number=number, item=item, total=total, status=status)
        for number, item, total, status in SAMPLE_ORDERS
    ]
    Order.objects.bulk_create(orders, ignore_conflicts=True)


def seed_help() -> None:
    """For the support agent. The server's worker indexes the articles as it starts."""
    if "agentsite.support" in sys.modules:
        import_folder(collection_named("help"), Path(demo_model.__file__).parents[1] / "help")
