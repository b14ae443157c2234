from django.db import migrations, models

from agents_app.db.text_index import AddIndexWhileWriting


class Migration(migrations.Migration):
    # So that PostgreSQL can take writes while it reads the table.
    atomic = False

    dependencies = [
        ("agents_app", "0042_message_versions"),
    ]

    operations = [
        AddIndexWhileWriting(
            model_name="message",
            index=models.Index(
                condition=models.Q(("superseded", True)),
                fields=["conversation", "follows"],
                name="agents_message_follows",
            ),
        ),
    ]
