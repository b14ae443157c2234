"""Skills for plain ``openai`` code: a prompt, tool definitions, and a way to answer calls."""

import json
import logging
from collections.abc import Sequence
from inspect import getdoc
from typing import Any

from django.db import InterfaceError, OperationalError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from . import catalogue
from .errors import SkillError
from .scopes import Scope
from .scripts import Grants, Runner
from .session import Session
from .sources import Problem, Source
from .sources.site import site_sources
from .translation import untranslated

logger = logging.getLogger(__name__)


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Activate(Arguments):
    """Load a skill's instructions, and the list of its files."""

    name: str = Field(description="As in the list of skills.")


class Located(Arguments):
    path: str = Field(description="Inside the skill, or beginning with another skill's name.")
    skill: str = Field("", description="The skill's name.")


class Read(Located):
    """Read one of a skill's files. A binary file comes in base64."""

    offset: int = Field(0, description="To read on in a long file, the last next_offset.")


class Run(Located):
    """Run one of a skill's scripts in a sandbox, without network.

    Files attached to the conversation are at /attachments/NAME. The current folder is writable,
    and starts afresh each time with copies of those and of the skill's files. The user gets the
    files that the script creates or changes there or in /output, as downloads.
    """

    input: dict[str, Any] | None = Field(None, description="The script's /input.json.")
    args: list[str] = Field([], description="Command-line arguments.")


TOOLS: dict[str, type[Arguments]] = {
    "activate_skill": Activate,
    "read_skill_resource": Read,
    "run_skill_script": Run,
}


def offered(session: Session) -> dict[str, type[Arguments]]:
    """No tool without skills, and no way to run scripts without a runner."""
    return {
        name: model
        for name, model in TOOLS.items()
        if session.catalogue.skills and (session.runner or model is not Run)
    }


@untranslated()
def perform(session: Session, arguments: BaseModel, grants: Grants | None = None) -> dict[str, Any]:
    """A source's own errors name paths and hosts, so they go to the log and not the model."""
    try:
        if isinstance(arguments, Activate):
            return session.activate(arguments.name)
        if isinstance(arguments, Read):
            return session.read(**dict(arguments))
        return session.run(**dict(arguments), grants=grants)
    except (SkillError, OperationalError, InterfaceError):
        raise  # a caller may know how to outlast a database's outage
    except Exception as error:
        logger.warning("A skill could not be used.", exc_info=error)
        raise SkillError(f"The skill could not be used: {type(error).__name__}.") from error


class SkillRegistry:
    """Without ``sources``, it uses the site's. Make one for each conversation."""

    def __init__(
        self,
        sources: Sequence[Source] | None = None,
        *,
        runner: Runner | None = None,
        grants: Grants | None = None,
        scope: Scope | None = None,
    ) -> None:
        chosen = site_sources().values() if sources is None else sources
        self._offers = [catalogue.Offer(source) for source in chosen]
        self._grants = grants
        self.session = Session(catalogue.load(self._offers), scope or Scope(), runner)

    def refresh(self) -> None:
        """Take in what has changed. Call it before each turn."""
        self.session.catalogue = catalogue.load(self._offers)

    @property
    def warnings(self) -> list[Problem]:
        return self.session.catalogue.problems

    def prompt(self) -> str:
        """Add it to your own instructions."""
        return self.session.catalogue.prompt()

    def tools(self) -> list[Any]:
        """For ``chat.completions.create(tools=...)``."""
        return [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": getdoc(model),
                    "parameters": model.model_json_schema(),
                },
            }
            for name, model in offered(self.session).items()
        ]

    def call(self, name: str, arguments: str) -> str:
        """The content of the tool message that answers a call, whether it worked or not."""
        if (model := offered(self.session).get(name)) is None:
            return f"Error: there is no tool named {name!r}."
        try:
            result = perform(
                self.session, model.model_validate_json(arguments or "{}"), self._grants
            )
        except (SkillError, ValidationError) as error:
            return f"Error: {error}"
        return json.dumps(result, ensure_ascii=False)
