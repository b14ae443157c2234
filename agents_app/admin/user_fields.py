"""Naming a user as people know them."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.core.validators import ProhibitNullCharactersValidator
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    ModelChoiceField = forms.ModelChoiceField[Any]
else:
    ModelChoiceField = forms.ModelChoiceField


def users_known_as(term: str, lookup: str = "exact") -> list[Any]:
    """By username, or by an email address in any case, which several users may share."""
    user = get_user_model()
    known = Q((f"{user.USERNAME_FIELD}__{lookup}", term))
    email = user.get_email_field_name()
    if "@" in term and any(field.name == email for field in user._meta.concrete_fields):
        known |= Q((f"{email}__iexact", term))
    return list(user._default_manager.filter(known).values_list("pk", flat=True))


class UserField(ModelChoiceField):
    """Shows a username, and takes one, an email address or an id, in that order of preference."""

    default_error_messages = {
        "invalid_choice": _("No user has this username, email address or id."),
        "ambiguous": _("Several users match. Give the exact username."),
    }

    def prepare_value(self, value: Any) -> Any:
        if value is None or isinstance(value, str):  # as it was typed
            return value
        user = get_user_model()._default_manager.filter(pk=getattr(value, "pk", value)).first()
        return user.get_username() if user else value

    def to_python(self, value: Any) -> Any:
        if isinstance(value, str) and (value := value.strip()):
            ProhibitNullCharactersValidator()(value)
            model = get_user_model()
            exact = model._default_manager.filter(Q((model.USERNAME_FIELD, value)))
            found = list(exact.values_list("pk", flat=True)) or users_known_as(value, "iexact")
            if len(found) > 1:
                raise ValidationError(self.error_messages["ambiguous"], "ambiguous")
            value = found[0] if found else value
        return super().to_python(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return not self.disabled and self.to_python(data) != self.to_python(initial)
        except ValidationError:
            return True
