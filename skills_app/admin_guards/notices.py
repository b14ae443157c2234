"""What Django's admin leaves unsaid: the zone of its times, and why a form was too large."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.csrf import csrf_exempt

END_OF_CONTENT = b'<br class="clear">'
LIMITS = {
    TooManyFilesSent: (
        "DATA_UPLOAD_MAX_NUMBER_FILES",
        gettext_lazy("You can send at most %d files at a time."),
    ),
    TooManyFieldsSent: (
        "DATA_UPLOAD_MAX_NUMBER_FIELDS",
        gettext_lazy("You can send at most %d fields and ticked boxes at a time."),
    ),
    RequestDataTooBig: (
        "DATA_UPLOAD_MAX_MEMORY_SIZE",
        gettext_lazy("You can send at most %d bytes of text at a time."),
    ),
}


def name_time_zone(response: HttpResponse) -> None:
    """At the foot of each page, Django's own included, without overriding the site's templates."""
    above, end, below = response.content.rpartition(END_OF_CONTENT)
    if end:
        text = _("Times are in %s, unless they name another zone.")
        note = format_html(
            '<p class="help clear">{}</p>', text % timezone.get_current_timezone_name()
        )
        response.content = above + end + note.encode() + below


def naming_limits(admin_view: Callable[..., Any]) -> Callable[..., Any]:
    """Reads the form before anything else does, since Django's refusal is a bare 400.

    The CSRF middleware would read it first, so that check is left to ``admin_view``, which has it.
    """

    @wraps(admin_view)
    def view(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
        try:
            len(request.POST)
        except (TooManyFilesSent, TooManyFieldsSent, RequestDataTooBig) as error:
            setting, limit = LIMITS[type(error)]
            refusal = _("Nothing was saved. %(limit)s The site's %(setting)s sets this limit.")
            told = {"limit": limit % getattr(settings, setting), "setting": setting}
            messages.error(request, refusal % told)
            return HttpResponseRedirect(request.get_full_path())
        return admin_view(request, *args, **kwargs)

    return csrf_exempt(view)
