from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0043_message_versions_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="conversation",
            name="pinned",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="conversation",
            name="provisional_title",
            field=models.TextField(blank=True, db_default="", default="", editable=False),
        ),
        migrations.AddField(
            model_name="conversation",
            name="unread",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
    ]
