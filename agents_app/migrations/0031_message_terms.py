from django.db import migrations, models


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
    ]
