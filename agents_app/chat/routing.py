from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import URLRouter
from django.urls import path, re_path

from .consumer import ChatConsumer
from .list_consumer import ListConsumer

# Typed loosely: django-stubs expects routes to lead to views.
chat: Any = ChatConsumer.as_asgi()
changes: Any = ListConsumer.as_asgi()

websocket_urlpatterns: list[Any] = [
    path("agents/<str:agent>/<str:name>", chat),
    path("agents/<str:agent>", chat, {"name": "default"}),
    path("agents/", changes, {"agent": "", "name": ""}),
]


class NoSuchSocket(AsyncWebsocketConsumer):
    channel_layer_alias = ""

    async def connect(self) -> None:
        await self.accept()
        await self.close(4404)


def websocket_application() -> URLRouter:
    """The whole ``websocket`` side of a site. It authenticates and checks origins itself."""
    missing: Any = NoSuchSocket.as_asgi()
    routes: list[Any] = [*websocket_urlpatterns, re_path("", missing)]
    return URLRouter(routes)
