from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0041_requests"),
    ]

    operations = [
        migrations.AddField(
            model_name="message",
            name="follows",
            field=models.BigIntegerField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="message",
            name="left_at",
            field=models.BigIntegerField(blank=True, editable=False, null=True),
        ),
    ]
