from django.urls import include, path, re_path

from .chat.passages import passage
from .mcp.http_server.view import endpoint

app_name = "agents_app"
urlpatterns = [
    re_path(r"^mcp/?$", endpoint, name="mcp"),
    path("knowledge/<uuid:document>/<slug:digest>/", passage, name="passage"),
    path("openai/v1/", include("agents_app.openai_api.urls")),
    path("", include("agents_app.api.urls")),
    path("", include("agents_app.chat.urls")),
]
