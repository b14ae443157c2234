import django.db.models.deletion
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0040_evaluations"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="request_record",
            field=agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.CreateModel(
            name="RequestPreamble",
            fields=[
                ("digest", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("items", agents_app.models.fields.JSONTextField()),
                (
                    "agent",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents_app.agentrecord",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
