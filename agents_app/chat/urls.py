from django.urls import path

from . import views, visitor_views

urlpatterns = [
    path("chat/", views.chat, name="chat"),
    path("chat/session/", views.session, name="chat-session"),
    path("chat/visitor/", visitor_views.visit, name="visitor"),
    path(
        "chat/visitor/attachments/<uuid:pk>/content/",
        visitor_views.attachment,
        name="visitor-attachment",
    ),
    path("chat/visitor/files/<uuid:pk>/", visitor_views.script_output, name="visitor-file"),
    path("chat/<slug:agent>/<str:name>/", views.chat, name="chat-conversation"),
]
