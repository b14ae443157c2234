from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class SiteConfig(AppConfig):
    name = "agentsite"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from agents_app.agents.base import declared_agents

        from . import checks  # noqa: F401

        # The support demo makes way for an app of your own that uses one of its slugs.
        autodiscover_modules("agents")
        if not declared_agents.keys() & {"support", "researcher"}:
            import_module("agentsite.support")
        import_module("agentsite.triage")
