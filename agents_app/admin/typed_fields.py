"""Form fields for a JSON object, from the schema of the site's own types."""

import json
from datetime import date
from typing import Any

from django import forms
from django.forms.utils import pretty_name
from django.utils.html import escape
from django.utils.translation import gettext as _

from agents_app.errors import AgentsError
from agents_app.services.validation import parse_json

from .input_forms import Schema, field_for

MAX_DEPTH = 3  # Deeper objects are entered as JSON.


class JsonField(forms.CharField):
    widget = forms.Textarea({"rows": 3, "class": "vLargeTextField agents-code"})

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return parse_json(text, _("This")) if text else None
        except AgentsError as error:
            raise forms.ValidationError(str(error)) from None


class TypedFields:
    def __init__(self, prefix: str, schema: Schema) -> None:
        self.fields: dict[str, forms.Field] = {}
        self._prefix, self._definitions = prefix, schema.get("$defs", {})
        self._paths: dict[str, tuple[str, ...]] = {}
        self._objects: list[tuple[str, ...]] = []
        self._nullable: set[str] = set()
        self._add(self._plain(schema), ())

    def value(self, cleaned: dict[str, Any]) -> dict[str, Any]:
        """A blank field is left out, so that its default applies."""
        objects: dict[tuple[str, ...], dict[str, Any]] = {(): {}}
        for path in self._objects:
            objects[path] = objects[path[:-1]][path[-1]] = {}
        for name, path in self._paths.items():
            value = cleaned[name].isoformat() if isinstance(cleaned[name], date) else cleaned[name]
            if value not in (None, ""):
                objects[path[:-1]][path[-1]] = value
            elif name in self._nullable:
                objects[path[:-1]][path[-1]] = None
        return objects[()]

    def _add(self, schema: Schema, above: tuple[str, ...]) -> None:
        for key, given in schema.get("properties", {}).items():
            path, part = (*above, key), self._plain(given)
            name, required = "-".join((self._prefix, *path)), key in schema.get("required", ())
            if required and {"type": "null"} in given.get("anyOf", ()):
                self._nullable.add(name)
                required = False
            if required and part.get("properties") and len(path) < MAX_DEPTH:
                self._objects.append(path)
                self._add(part, path)
                continue
            field = self.fields[name] = self._field(part, required)
            field.label, self._paths[name] = pretty_name(": ".join(path)), path
            notes = [part.get("description"), field.help_text]
            if part.get("default") not in (None, ""):
                notes.append(_("If blank: %s") % json.dumps(part["default"], ensure_ascii=False))
            field.help_text = escape(" ".join(map(str, filter(None, notes))))

    def _plain(self, schema: Schema) -> Schema:
        """Without a reference, or the choice of null."""
        ways = [way for way in schema.get("anyOf", ()) if way != {"type": "null"}]
        if len(ways) == 1:
            schema = ways[0] | {key: value for key, value in schema.items() if key != "anyOf"}
        return {**self._definitions.get(schema.get("$ref", "").rpartition("/")[2], {}), **schema}

    def _field(self, schema: Schema, required: bool) -> forms.Field:
        kind = schema.get("type")
        if kind == "boolean":  # Not a box to tick, which would say no for whoever overlooked it.
            return _choice({"true": (True, _("Yes")), "false": (False, _("No"))}, required)
        if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
            return _choice({str(value): (value, str(value)) for value in values}, required)
        if kind not in ("string", "integer", "number"):
            example = json.dumps(self._example(schema, MAX_DEPTH), ensure_ascii=False)
            return JsonField(required=required, help_text=_("JSON, such as %s") % example)
        field = field_for(schema | {"default": None}, required)
        if kind == "string" and "format" not in schema:
            return _Text(required=required, max_length=schema.get("maxLength"))
        return field

    def _example(self, schema: Schema, depth: int) -> Any:
        schema = self._plain(schema)
        if choices := schema.get("enum"):
            return choices[0]
        if ways := schema.get("anyOf") or schema.get("oneOf"):
            return self._example(ways[0], depth - 1) if depth > 0 else None
        if schema.get("type") == "array":
            items = schema.get("prefixItems") or [schema.get("items") or {}]
            return [self._example(item, depth - 1) for item in items if depth > 0]
        if schema.get("type") == "object":
            parts = schema.get("properties", {}) if depth > 0 else {}
            return {key: self._example(part, depth - 1) for key, part in parts.items()}
        return {"integer": 1, "number": 1.5, "boolean": True}.get(str(schema.get("type")), "text")


class _Text(forms.CharField):
    widget = forms.Textarea({"rows": 2, "class": "vLargeTextField"})

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


def _choice(options: dict[str, tuple[Any, str]], required: bool) -> forms.Field:
    return forms.TypedChoiceField(
        choices=[("", "---------"), *((key, label) for key, (_value, label) in options.items())],
        coerce=lambda key: options[key][0],
        required=required,
    )
