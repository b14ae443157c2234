"""Prints what installing the apps must leave as it was."""

import json
import logging

import django
from mysite import celery_app as app

django.setup()

from django.contrib import admin  # noqa: E402
from django.template.loader import get_template  # noqa: E402
from drf_spectacular.generators import SchemaGenerator  # noqa: E402
from rest_framework.settings import api_settings  # noqa: E402

OURS = ("agents_app", "skills_app")
app.loader.import_default_modules()
loggers = [logging.getLogger(name) for name in ("", "django", "celery", *OURS)]
pages = ("base_site", "index", "app_index", "change_list", "change_form", "pagination")
facts = {
    "admin": {
        model._meta.label: repr(type(page))
        for model, page in admin.site._registry.items()
        if model._meta.app_label not in OURS
    },
    "logging": [(log.level, repr(log.handlers), len(log.filters)) for log in loggers],
    "celery": app.conf.table(with_defaults=True),
    "tasks": sorted(name for name in app.tasks if not name.startswith(OURS)),
    "rest": api_settings.user_settings,
    "schema": SchemaGenerator().get_schema(public=True),
    "templates": [get_template(f"admin/{page}.html").origin.name for page in pages],
}
facts["celery"] = {name: value for name, value in facts["celery"].items() if name.islower()}
print(json.dumps(facts, default=str))  # noqa: T201
