from django.db import migrations, models

from agents_app.db.text_index import AddIndexWhileWriting


class Migration(migrations.Migration):
    # So that PostgreSQL can take writes while it reads the tables. Each step can be repeated.
    atomic = False

    dependencies = [
        ("agents_app", "0038_versions"),
    ]

    operations = [
        AddIndexWhileWriting(
            model_name="conversation",
            index=models.Index(
                condition=models.Q(("version__isnull", False)),
                fields=["version"],
                name="agents_conversation_version",
            ),
        ),
        AddIndexWhileWriting(
            model_name="run",
            index=models.Index(
                condition=models.Q(("version__isnull", False)),
                fields=["version"],
                name="agents_run_version",
            ),
        ),
    ]
