"""Two tenants, each with a row in every table that can hold a tenant's data."""

from uuid import uuid4

from django.core.files.base import ContentFile

from agents_app import clock, models
from agents_app.engine import transitions
from agents_app.services import conversations
from agents_app.usage.limits import today
from skills_app.models import Activation, StoredFile

MEMBERS = {}


def tenants_of(user):
    return MEMBERS.get(user.username, ())


def use_tenants(settings, **members):
    settings.AGENTS_TENANTS = f"{__name__}.tenants_of"
    MEMBERS.clear()
    MEMBERS.update(members)


def populate(user, tenant, agent):
    """Every text holds the word ``of-TENANT``. Returns one row of each model."""
    word, now = f"of-{tenant or 'nobody'}", clock.now()
    chat = conversations.open_conversation(user, agent.slug, word, tenant)
    whose = {"owner": user, "agent": agent, "tenant": tenant}
    run = transitions.accept(
        kind="turn",
        conversation=chat,
        position=1,
        input={"agent": agent.slug},
        sender={"server_context": {"page": word}},
        **whose,
    )
    flow = transitions.accept(kind="workflow", tenant=tenant, input={"name": word})
    made = {type(run): run, type(chat): chat}

    def add(model, /, **fields):
        made[model] = model.objects.create(**fields)
        return made[model]

    parts = [{"type": "text", "text": word}]
    add(models.Message, conversation=chat, run=run, uid=word, position=0, role="user", parts=parts)
    file = add(models.Attachment, conversation=chat, filename=word, size=1, stored_in=":database:")
    file.storage.save(file.path, ContentFile(word.encode()))
    call = add(
        models.ToolCall,
        id=word,
        run=run,
        name=word,
        arguments={"a": word},
        **blanks(models.ToolCall),
    )
    add(models.Approval, call=call, permission="shop.add_effect")
    incident = add(models.Incident, run=run, cause="worker_lost", **blanks(models.Incident))
    add(
        models.Attempt,
        incident=incident,
        cause="worker_lost",
        started_at=now,
        **blanks(models.Attempt),
    )
    for model in (models.Step, models.WorkflowEvent):
        add(model, run=flow, name=word, **blanks(model))
    for model in (models.Fault, models.LogBatch):
        add(model, run=flow, **blanks(model))
    for model in (models.Compaction, models.StateHold):
        add(model, conversation=chat, **blanks(model))
    add(models.Memory, text=word, **whose)
    add(models.HandOver, conversation=chat, reason=word)
    add(models.Feedback, run=run, score=-1, comment=word)
    add(models.Schedule, conversation=chat, action="prompt", prompt=word, next_at=now, **whose)
    decision = {"hook": "guard_input", "subject": "message", "outcome": "refused", "reason": word}
    add(models.GuardDecision, conversation=chat, run=run, **decision, **whose)
    used = {"agent": word, "model": word, "requests": 1, "unpriced_requests": 1, "input_tokens": 5}
    add(models.DailyUsage, day=today(), user=user, tenant=tenant, **used)
    holder = {"tenant": tenant} if tenant else {"user": user}
    add(models.Allowance, daily_tokens=9, **holder)
    hook = add(models.WebhookEndpoint, url=f"https://{word}.invalid/", secret="hush", **holder)
    sent = {"sender_id": uuid4(), "event": "run.completed", "body": f'"{word}"', "status": "failed"}
    delivery = add(models.WebhookDelivery, endpoint=hook, run=run, **sent)
    add(models.WebhookAttempt, delivery=delivery, started_at=now, ended_at=now)
    thread = add(models.ChannelThread, conversation=chat, channel="email", address=word)
    add(models.ChannelMessage, thread=thread, status="failed", notice=word, error=word)
    shelf = add(models.Collection, name=word, tenant=tenant)
    paper = add(models.Document, collection=shelf, key=word, title=word, content=word.encode())
    add(models.Passage, collection=shelf, document=paper, number=1, text=word)
    cases = add(models.Dataset, name=word, tenant=tenant)
    add(models.Case, dataset=cases, input=word, user=user, source_run=run)
    candidates = [{"version": 0, "model": "", "label": word}]
    tested = add(
        models.Evaluation, candidates=candidates, agent=agent, dataset_name=word, tenant=tenant
    )
    copy = add(models.CaseCopy, evaluation=tested, position=0, name=word, user=user)
    add(models.Trial, evaluation=tested, copy=copy, answer=word)
    add(Activation, scope=str(chat.pk), run_id=str(run.pk), name=word, body=word)
    add(StoredFile, scope=str(chat.pk), path=word, data=word.encode(), size=1)
    return made


def blanks(model):
    """For the required fields whose values no test cares about."""
    values = {"DateTimeField": clock.now(), "UUIDField": uuid4(), "TextField": []}
    return {
        field.name: values.get(field.get_internal_type(), 0)
        for field in model._meta.fields
        if not (field.is_relation or field.null or field.has_default() or field.auto_created)
        and field.name != "arguments"
        and (not field.empty_strings_allowed or isinstance(field, models.fields.JSONTextField))
    }
