from django.db import migrations

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0045_unanswered"),
    ]

    operations = [
        migrations.AddField(
            model_name="agentrecord",
            name="suggested_questions",
            field=agents_app.models.fields.JSONTextField(
                blank=True, null=True, verbose_name="suggested questions"
            ),
        ),
    ]
