from django.db import migrations

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0032_memories"),
    ]

    operations = [
        migrations.AddField(
            model_name="attachment",
            name="scans",
            field=agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="attachment",
            name="unread",
            field=agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
        ),
    ]
