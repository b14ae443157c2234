"""Who reaches which collections."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.signals import m2m_changed, pre_delete

from agents_app.auth.access import users_have_groups
from agents_app.models import Collection, Visitor


def open_to(user: Any) -> QuerySet[Collection]:
    """By their groups alone. A visitor, or no user, is in none."""
    limits = Collection.groups.through.objects.filter(collection=OuterRef("pk"))
    allowed = Q(~Exists(limits), limited=False)
    if user is not None and not isinstance(user, Visitor) and user.is_active:
        if getattr(user, "is_superuser", False):
            return Collection.objects.all()
        if users_have_groups():
            allowed |= Q(Exists(limits.filter(group__in=user.groups.all())))
    return Collection.objects.filter(allowed)


def reached(names: Iterable[str], tenant: str, user: Any) -> list[int]:
    """The ids of the site's and the tenant's collections of these names that the user may read."""
    named = open_to(user).filter(name__in=list(names), tenant__in={"", tenant})
    return list(named.values_list("pk", flat=True))


def connect_signals() -> None:
    m2m_changed.connect(_groups_changed, sender=Collection.groups.through)
    pre_delete.connect(_group_deleted, sender="auth.Group")


def _groups_changed(instance: Collection, action: str, using: str, **kwargs: Any) -> None:
    if action in ("post_add", "pre_remove", "pre_clear"):
        rows = Collection.objects.using(using).filter(pk=instance.pk, groups__isnull=False)
        if rows.update(limited=True):
            instance.limited = True


def _group_deleted(instance: Any, using: str, **kwargs: Any) -> None:
    Collection.objects.using(using).filter(groups=instance).update(limited=True)
