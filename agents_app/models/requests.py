from django.db import models

from .agents import AgentRecord
from .fields import JSONTextField


class RequestPreamble(models.Model):
    """An agent's declared instructions and tools, stored once for all the requests that had them.

    It holds nothing that was chosen for one user, so it lasts as long as its agent.
    """

    digest = models.CharField(primary_key=True, max_length=16)  # of the items and their agent
    agent = models.ForeignKey(AgentRecord, models.CASCADE, related_name="+")
    items = JSONTextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest
