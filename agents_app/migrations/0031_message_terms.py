from django.db import migrations, models

from agents_app.db.text_index import AddTextIndex


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0030_repeated_refreshes"),
    ]

    operations = [
        migrations.AddField(
            model_name="message",
            name="terms",
            field=models.TextField(blank=True, editable=False, null=True),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("terms", None)), fields=["id"], name="agents_message_unindexed"
            ),
        ),
        AddTextIndex("message", reset_by=["parts", "superseded"]),
    ]
