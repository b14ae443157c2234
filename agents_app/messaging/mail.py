"""Email, as a channel."""

import logging
import re
import smtplib
from collections.abc import Mapping
from email.message import Message
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.utils.translation import gettext as _

from agents_app import markdown
from agents_app.agents.base import Agent
from agents_app.errors import InvalidInput

from . import mail_headers, mail_reading
from .channel import Channel
from .messages import OutgoingMessage, Receipt, Undeliverable

logger = logging.getLogger(__name__)

# RFC 3834 asks for the first. Exchange obeys only the second.
AUTOMATIC = {"Auto-Submitted": "auto-replied", "X-Auto-Response-Suppress": "All"}


def receive_email(
    message: bytes | str | Message,
    agent: str | type[Agent],
    *,
    user: Any = None,
    tenant: str = "",
    from_email: str = "",
    context: Mapping[str, Any] | None = None,
) -> Receipt:
    """Have an agent answer a mail. The answer goes from ``from_email`` to its ``From`` address.

    ``user`` is one whom the caller has verified as its writer. Without one, that is a visitor.
    """
    own = from_email or settings.DEFAULT_FROM_EMAIL
    if not own.isprintable() or not mail_headers.address_in(own):
        raise InvalidInput(_("“from_email” must be one email address."), field="from_email")
    try:
        incoming = mail_reading.read(message, own)
    except mail_headers.Unanswerable as reason:
        logger.info("Ignored a mail. %s", reason)
        return Receipt("ignored", str(reason))
    return Email.receive(incoming, agent, user=user, tenant=tenant, context=context)


class Email(Channel):
    name = "email"

    def send(self, message: OutgoingMessage) -> None:
        try:
            sent = _mail_of(message).send()
        except smtplib.SMTPRecipientsRefused as error:
            _give_up_if_final(min(code for code, _text in error.recipients.values()))
            raise
        except smtplib.SMTPDataError as error:
            _give_up_if_final(error.smtp_code)
            raise
        if not sent:
            raise Undeliverable(_("The mail backend did not send it."))


def _give_up_if_final(code: int) -> None:
    if code >= 500:
        raise Undeliverable(_("The mail server refused it with code %d.") % code) from None


def _mail_of(message: OutgoingMessage) -> EmailMultiAlternatives:
    domain = mail_headers.address_in(message.sender).rpartition("@")[2]
    headers = {"Message-ID": mail_headers.written_id(message.id, domain), **AUTOMATIC}
    if earlier := [*filter(None, (mail_headers.written_id(i, domain) for i in message.replies_to))]:
        headers |= {"In-Reply-To": earlier[-1], "References": " ".join(earlier)}
    subject = mail_headers.one_line(message.subject) or _("Your message")
    if not re.match(r"re\s?:", subject, re.IGNORECASE):
        subject = f"Re: {subject}"
    mail = EmailMultiAlternatives(
        subject, message.text, message.sender, [message.recipient], headers=headers
    )
    mail.attach_alternative(str(markdown.render_for_mail(message.text)), "text/html")
    for name, data in message.files:
        mail.attach(mail_headers.one_line(name), data)
    return mail
