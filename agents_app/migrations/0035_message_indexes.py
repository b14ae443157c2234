from django.db import migrations, models

from agents_app.db.text_index import AddIndexWhileWriting, AddTextIndex


class Migration(migrations.Migration):
    # So that PostgreSQL can take writes while it reads the table. Each step can be repeated.
    atomic = False

    dependencies = [
        ("agents_app", "0034_knowledge"),
    ]

    operations = [
        AddIndexWhileWriting(
            model_name="message",
            index=models.Index(
                condition=models.Q(("terms", None)), fields=["id"], name="agents_message_unindexed"
            ),
        ),
        AddTextIndex("message", reset_by=["parts", "superseded"]),
    ]
