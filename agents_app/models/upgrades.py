from django.db import models

from agents_app import clock


class Upgrade(models.Model):
    """When a database that was in use got a stored format that earlier releases cannot read."""

    feature = models.CharField(max_length=32, primary_key=True)
    migrated_at = models.DateTimeField(default=clock.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.feature
