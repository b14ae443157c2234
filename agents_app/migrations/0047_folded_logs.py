from typing import Any

from django.db import migrations, models

import agents_app.clock


def note_upgrade(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    if apps.get_model("agents_app", "Run").objects.using(alias).exists():
        apps.get_model("agents_app", "Upgrade").objects.using(alias).create(feature="folded_logs")


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0046_suggested_questions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Upgrade",
            fields=[
                ("feature", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("migrated_at", models.DateTimeField(default=agents_app.clock.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="run",
            name="folded_log",
            field=models.BinaryField(blank=True, null=True),
        ),
        migrations.RunPython(note_upgrade, migrations.RunPython.noop),
    ]
