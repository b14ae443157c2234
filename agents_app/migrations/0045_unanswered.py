from django.db import migrations

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0044_conversation_list"),
    ]

    operations = [
        migrations.AddField(
            model_name="message",
            name="unanswered",
            field=agents_app.models.fields.JSONTextField(blank=True, editable=False, null=True),
        ),
    ]
