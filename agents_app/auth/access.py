"""What a user may reach. Someone else's object looks the same as one that does not exist."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.core.validators import slug_re
from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from agents_app.agents import hooks
from agents_app.agents.base import declared_agents
from agents_app.agents.registry import ensure_row, restricts
from agents_app.agents.renaming import current_slug
from agents_app.cleaning import clean_text
from agents_app.db import sql
from agents_app.db.connections import is_outage
from agents_app.errors import NotFound
from agents_app.models import AgentRecord, Conversation, Incident, Run, Visitor
from agents_app.models.runs import TITLE
from agents_app.tools.calling import call

from . import tenants

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=Model)


def agents_for(user: Any) -> QuerySet[AgentRecord]:
    """The enabled agents that are open to everyone, or to one of this user's groups.

    That is what their rows say. ``permits`` and ``Reach`` add what their code and tenants say.
    """
    if not _is_signed_in(user):
        return AgentRecord.objects.none()
    return _open_to(user.pk, unlimited=getattr(user, "is_superuser", False))


def agent_for(
    user: Any, slug: str, tenant: str = "", *, only_public: bool = False
) -> AgentRecord | None:
    """The agent that has this slug, or had it before a rename, if the user may use it there.

    Transports pass ``only_public``. Code may act for no user, and then reaches any enabled agent.
    """
    return _agent_for(user, slug, tenant, only_public) if tenants.belongs(user, tenant) else None


def _agent_for(user: Any, slug: str, tenant: str, only_public: bool) -> AgentRecord | None:
    if isinstance(user, Visitor):
        return _agent_for_visitor(user, slug, tenant, directly=only_public)
    if user is not None and not _is_signed_in(user):
        return None
    agent = sql.agent_open_to_all(slug)
    if agent is None:
        rows = AgentRecord.objects.filter(enabled=True) if user is None else agents_for(user)
        agent = rows.filter(slug=slug).first()
        if agent is None and (current := current_slug(slug)) != slug:
            agent = rows.filter(slug=current).first()
    if agent is None or (only_public and not _is_public(agent)):
        return None
    return agent if _code_admits(user, agent, tenant) else None


def _agent_for_visitor(
    visitor: Visitor, slug: str, tenant: str, *, directly: bool
) -> AgentRecord | None:
    """A visitor is in no group. An agent that admits them may use sub-agents that do not."""
    agent = sql.agent_open_to_all(slug) or sql.agent_open_to_all(current_slug(slug))
    if agent is None or (directly and not admits_visitors(agent)):
        return None
    return agent if _code_admits(visitor, agent, tenant) else None


def admits_visitors(agent: AgentRecord) -> bool:
    """What the row says, or else the class."""
    declared, allowed = declared_agents.get(agent.slug), agent.allow_visitors
    if allowed is None:
        allowed = bool(declared and declared.allow_visitors)
    return allowed and _is_public(agent)


def permits(user: Any, agent: AgentRecord, tenant: str = "", *, has_groups: bool = True) -> bool:
    """Whether a run may go on, by a row that was just read. The usual one needs no query."""
    if user is None:
        return agent.enabled
    if isinstance(user, Visitor):
        return agent_for(user, agent.slug, tenant) == agent
    if agent.audience == AgentRecord.Audience.EVERYONE and not has_groups:
        is_open = agent.enabled and _is_signed_in(user)
    else:
        is_open = agents_for(user).filter(pk=agent.pk).exists()
    return is_open and tenants.belongs(user, tenant) and _code_admits(user, agent, tenant)


def _is_public(agent: AgentRecord) -> bool:
    declared = declared_agents.get(agent.slug)
    return bool(declared.public) if declared else not agent.restricted


def _code_admits(user: Any, agent: AgentRecord, tenant: str) -> bool:
    """Without the class nobody can ask it, but nor can anything of the agent's run."""
    if not agent.restricted and restricts(agent.slug):  # The class has changed since ``migrate``.
        agent.restricted = True
        AgentRecord.objects.filter(pk=agent.pk).update(restricted=True)
    if user is None or not hooks.defines(agent.slug, "has_access"):
        return True
    return not _closed_tenants(user, agent.slug, [tenant])


def _closed_tenants(user: Any, slug: str, among: Sequence[str]) -> Sequence[str]:
    """Those in which ``has_access`` refuses the user."""
    name = f"has_access of the agent “{slug}”"

    def admits(tenant: str) -> bool:
        try:
            return bool(call(declared_agents[slug]().has_access, user, tenant))
        except Exception as error:  # It need not cost the user their other tenants.
            if is_outage(error):
                raise
            logger.exception("%s failed, so access was refused.", name)
            return False

    return tenants.ask_host(lambda: [key for key in among if not admits(key)], name, among)


class Reach:
    """The agents and tenants that a user may reach through a transport, as filters for lists."""

    def __init__(self, user: Any, tenant: str | None = None) -> None:
        self.tenants = [key for key in ("", *tenants.tenants_of(user)) if tenant in (None, key)]
        public = [slug for slug, declared in declared_agents.items() if declared.public]
        closed = {
            slug: _closed_tenants(user, slug, self.tenants)
            for slug in public
            if hooks.defines(slug, "has_access") and _is_signed_in(user)
        }
        self._closed = {slug: keys for slug, keys in closed.items() if keys}
        hidden = [slug for slug, keys in closed.items() if len(keys) == len(self.tenants)]
        hidden += declared_agents.keys() - set(public)
        # A class that limited its agent may have gone.
        known = Q(restricted=False) | Q(slug__in=public)
        agents = agents_for(user).filter(known).exclude(slug__in=hidden)
        self.agents = agents if self.tenants else agents.none()

    def rows(self, agent: str = "agent", tenant: str = "tenant") -> Q:
        """Given the paths to a row's agent, which may be null, and to its tenant."""
        reached = Q(**{f"{agent}__in": self.agents})
        for slug, keys in self._closed.items():
            closed = AgentRecord.objects.filter(slug=slug)
            reached &= ~Q(**{f"{agent}__in": closed, f"{tenant}__in": keys})
        return Q(**{f"{tenant}__in": self.tenants}) & (Q(**{agent: None}) | reached)

    def runs(self, path: str = "") -> Q:
        """A sub-agent's run also belongs to its parent's conversation."""
        own, shared = (f"{path}{field}" for field in ("agent", "conversation__agent"))
        kept = Q(**{f"{path}conversation__deleted_at": None})
        return kept & self.rows(own, f"{path}tenant") & self.rows(shared, f"{path}tenant")


def offered_to(user: Any, tenant: str | None = None) -> QuerySet[AgentRecord]:
    """For lists, in one tenant or in any. Leaves out rows whose code has been removed."""
    return Reach(user, tenant).agents.filter(Q(declared=False) | Q(slug__in=declared_agents))


def _is_signed_in(user: Any) -> bool:
    return bool(user and user.is_authenticated and user.is_active)


def _open_to(user_id: Any, *, unlimited: bool) -> QuerySet[AgentRecord]:
    agents, users = AgentRecord.objects.filter(enabled=True), get_user_model()
    if unlimited:
        return agents
    limits = AgentRecord.groups.through.objects.filter(agentrecord=OuterRef("pk"))
    # Groups limit an agent whatever its audience says, as after a bulk insert of them.
    to_everyone = Q(audience=AgentRecord.Audience.EVERYONE) & ~Exists(limits)
    if not users_have_groups():
        return agents.filter(to_everyone)
    groups = users._base_manager.filter(pk=user_id).values("groups")
    return agents.filter(to_everyone | Exists(limits.filter(group__in=groups)))


def user_named(username: str) -> Any:
    model = get_user_model()
    return model._default_manager.filter(**{model.USERNAME_FIELD: username}).first()


def users_have_groups() -> bool:
    return any(field.name == "groups" for field in get_user_model()._meta.many_to_many)


def get_agent(user: Any, slug: str, tenant: str = "", *, only_public: bool = False) -> AgentRecord:
    """As ``agent_for``, but it says what is missing, and gives a new class its row."""
    tenants.check_member(user, tenant)
    only_public = only_public or isinstance(user, Visitor)
    agent = _agent_for(user, slug, tenant, only_public) if slug_re.match(slug) else None
    if agent is None and slug in declared_agents:
        ensure_row(slug)
        agent = _agent_for(user, slug, tenant, only_public)
    if agent is None:
        raise no_such_agent(slug)
    return agent


def no_such_agent(slug: str) -> NotFound:
    return NotFound(_("There is no agent named “%s”.") % clean_text(slug[:64]), field="agent")


def check_still_open(user: Any, agent: AgentRecord, tenant: str = "") -> None:
    """For what a transport opened earlier. By then its slug may have passed to another agent."""
    tenants.check_member(user, tenant)
    if isinstance(user, Visitor):
        if _agent_for_visitor(user, agent.slug, tenant, directly=True) != agent:
            raise no_such_agent(agent.slug)
        return
    now = sql.agent_open_to_all(agent.slug) if _is_signed_in(user) else None
    if now != agent:
        now = agents_for(user).filter(pk=agent.pk).first()
    if not (now and _is_public(now) and _code_admits(user, now, tenant)):
        raise no_such_agent(agent.slug)


def owned_by(user: Any, field: str = "owner") -> Q:
    """Whoever has no ``pk`` owns nothing here, least of all the rows of code."""
    return Q(pk__in=[]) if user.pk is None else Q((field, user.pk))


def conversations_for(user: Any) -> QuerySet[Conversation]:
    return Conversation.objects.filter(Reach(user).rows(), owned_by(user))


def runs_for(user: Any) -> QuerySet[Run]:
    return Run.objects.filter(Reach(user).runs(), owned_by(user)).exclude(kind=TITLE)


def incidents_of(user: Any) -> QuerySet[Incident]:
    """Those of ``runs_for``."""
    return Incident.objects.filter(Reach(user).runs("run__"), owned_by(user))


def get_one(visible: QuerySet[M], pk: Any) -> M:
    """The row with this id, as a client wrote it, among those that the client may see."""
    try:
        return visible.get(pk=pk)
    except (visible.model.DoesNotExist, ValidationError, ValueError):  # type: ignore[attr-defined]
        name = visible.model._meta.verbose_name
        raise NotFound(_("There is no such %s.") % name) from None
