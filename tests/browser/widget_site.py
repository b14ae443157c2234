"""A host that has the chat inside one page, and in the corner of another."""

from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path

PAGE = """{% extends "base.html" %}{% load agents %}{% block title %}Orders{% endblock %}
{% block content %}<h1>Orders</h1>{% agent_chat "desk" bubble=bubble %}{% endblock %}"""


def orders(request, bubble):
    return HttpResponse(Template(PAGE).render(RequestContext(request, {"bubble": bubble})))


urlpatterns = [
    path("inline/", orders, {"bubble": False}),
    path("bubble/", orders, {"bubble": True}),
    path("", include("agentsite.urls")),
]
