"""Forms for what an MCP server asks of a person. Every text in them is the server's."""

from datetime import date, datetime
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.utils.dateparse import parse_datetime
from django.utils.html import escape

from agents_app.models import Approval

Schema = dict[str, Any]


class InputForm(forms.Form):
    """One request. Fields are numbered, since a property's name may be any text."""

    def __init__(self, key: str, request: Schema, *, disabled: bool, **kwargs: Any) -> None:
        super().__init__(label_suffix="", **kwargs)
        self.key, self.message = key, request.get("message", "")
        self.url = str(request.get("url", ""))
        self.host = _host(self.url)
        schema = request.get("requestedSchema") or {}
        self.names = list(schema.get("properties") or {})
        for number, name in enumerate(self.names):
            wanted = schema["properties"][name]
            field = field_for(wanted, name in _list(schema.get("required")))
            field.label, field.disabled = str(wanted.get("title") or name), disabled
            field.help_text = escape(wanted.get("description") or "")
            self.fields[str(number)] = field

    @property
    def answer(self) -> dict[str, Any]:
        return {
            self.names[int(number)]: value.isoformat() if isinstance(value, date) else value
            for number, value in self.cleaned_data.items()
            # No choice at all must not be read as the default.
            if value not in (None, "") and (value != [] or self.fields[number].initial)
        }


def input_forms(approval: Approval, data: Any = None, *, disabled: bool = False) -> list[InputForm]:
    requests = (approval.request or {}).get("requests", {})
    return [
        InputForm(key, request, data=data, prefix=f"input{number}", disabled=disabled)
        for number, (key, request) in enumerate(requests.items())
    ]


def _host(url: str) -> str:
    """Blank unless it is a web address that a browser would read the same way."""
    try:
        URLValidator(["http", "https"])(url)
        host = urlsplit(url).netloc
        return "" if "@" in host or "\\" in host else host.encode("idna").decode()
    except (ValidationError, ValueError):
        return ""


def field_for(schema: Schema, required: bool) -> forms.Field:
    kind, default = schema.get("type"), schema.get("default")
    common: Schema = {"required": required, "initial": default}
    if kind == "boolean":
        return forms.BooleanField(required=False, initial=default is True)
    if kind == "array":
        return forms.MultipleChoiceField(
            choices=_choices(schema.get("items") or {}),
            widget=forms.CheckboxSelectMultiple,
            **common,
        )
    if kind in ("number", "integer"):
        number = forms.IntegerField if kind == "integer" else forms.FloatField
        return number(**_limits(schema, min_value="minimum", max_value="maximum"), **common)
    if choices := _choices(schema):
        return forms.ChoiceField(choices=[("", ""), *choices], **common)
    if schema.get("format") == "date":
        return forms.DateField(widget=forms.DateInput({"type": "date"}), **common)
    if schema.get("format") == "date-time":
        widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S")
        return forms.DateTimeField(widget=widget, required=required, initial=_moment(default))
    text = forms.EmailField if schema.get("format") == "email" else forms.CharField
    if schema.get("format") == "uri":
        common["widget"] = forms.URLInput
    return text(**_limits(schema, min_length="minLength", max_length="maxLength"), **common)


def _choices(schema: Schema) -> list[tuple[Any, str]]:
    titles = dict(enumerate(_list(schema.get("enumNames"))))
    plain = [(value, titles.get(n, value)) for n, value in enumerate(_list(schema.get("enum")))]
    titled = [c for c in _list(schema.get("oneOf") or schema.get("anyOf")) if isinstance(c, dict)]
    pairs = [*plain, *((c["const"], c.get("title", c["const"])) for c in titled if "const" in c)]
    return [(value, str(title)) for value, title in pairs]


def _limits(schema: Schema, **names: str) -> Schema:
    given = {ours: schema.get(theirs) for ours, theirs in names.items()}
    return {name: limit for name, limit in given.items() if isinstance(limit, int | float)}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _moment(text: Any) -> datetime | None:
    try:
        return parse_datetime(str(text))
    except ValueError:
        return None
