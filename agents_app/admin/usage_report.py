"""The period, tables and charts of the usage report."""

import math
from datetime import date, timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.http import QueryDict
from django.utils.formats import number_format
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.services import usage
from agents_app.turns.spending import today

from .chart import BASELINE, HEIGHT, slots

DEFAULT_DAYS, MAX_DAYS = 30, 366


class PeriodForm(forms.Form):
    first = forms.DateField(label=_("From"), widget=forms.DateInput({"type": "date"}))
    last = forms.DateField(label=_("To"), widget=forms.DateInput({"type": "date"}))

    def clean(self) -> None:
        if self.errors:
            return
        days = (self.cleaned_data["last"] - self.cleaned_data["first"]).days + 1
        if days < 1:
            raise forms.ValidationError(_("The period ends before it starts."))
        if days > MAX_DAYS:
            raise forms.ValidationError(_("A period can be at most %d days long.") % MAX_DAYS)


def context_for(query: QueryDict) -> dict[str, Any]:
    default = {"first": today() - timedelta(days=DEFAULT_DAYS - 1), "last": today()}
    form = PeriodForm({name: query.get(name) or day.isoformat() for name, day in default.items()})
    context = {
        "original": _("Report"),
        "form": form,
        "zone": settings.TIME_ZONE,
        "currency": conf.CURRENCY,
    }
    return context | (_report(**form.cleaned_data) if form.is_valid() else {})


def _report(first: date, last: date) -> dict[str, Any]:
    tallies = usage.between(first, last)
    if not (days := list(usage.by_day(tallies))):
        return {}
    period = [first + timedelta(days=count) for count in range((last - first).days + 1)]
    tokens = {row["day"]: row["total_input_tokens"] + row["total_output_tokens"] for row in days}
    costs = {row["day"]: float(row["total_cost"]) for row in days}
    charts = [(_("Tokens a day"), tokens), (_("Cost a day (%s)") % conf.CURRENCY, costs)]
    return {
        "totals": {name: sum(row[name] for row in days) for name in usage.SUMS},
        "unpriced": usage.unpriced_models(tallies),
        "charts": [
            _chart(title, period, values) for title, values in charts if any(values.values())
        ],
        "tables": [
            (_("By agent"), _("Agent"), usage.biggest(tallies, "agent")),
            (_("By user"), _("User"), usage.biggest(tallies, "user")),
            (_("By model"), _("Model"), usage.biggest(tallies, "model")),
            (_("By day"), _("Day"), [{**row, "name": row["day"]} for row in days]),
        ],
        "max_rows": usage.MAX_ROWS,
    }


def _chart(title: Any, period: list[date], values: dict[date, Any]) -> dict[str, Any]:
    unit = 10 ** math.floor(math.log10(max(values.values()) / 2))
    half = math.ceil(max(values.values()) / 2 / unit) * unit
    scale, bars = HEIGHT / (2 * half), []
    for slot, day in zip(slots(len(period)), period, strict=True):
        height = round((value := values.get(day, 0)) * scale, 2)
        y = round(BASELINE - height, 2)
        bars.append({"day": day, "value": value, "slot": slot, "y": y, "height": height})
    gridlines = [(_short(value), BASELINE - value * scale) for value in (0, half, 2 * half)]
    return {"title": title, "bars": bars, "gridlines": gridlines}


def _short(value: float) -> str:
    size, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= pair[0]), (1, "")
    )
    return number_format(f"{value / size:.10f}".rstrip("0").rstrip(".")) + suffix
