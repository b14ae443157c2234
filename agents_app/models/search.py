from django.db import models


class Searchable(models.Model):
    """A row that ``search.ranking`` can find. Its migration ends with ``AddTextIndex``."""

    COLUMNS = ("terms", "length", "lot", "vector", "signs", "vector_model")
    NOT_EXPORTED = COLUMNS

    terms = models.TextField(default="", editable=False)  # with a space between them
    length = models.PositiveIntegerField(default=0, editable=False)  # the number of terms
    # A hash of the text, so the rows with the lowest are a fair sample of any set of rows.
    lot = models.PositiveIntegerField(default=0, db_index=True, editable=False)
    vector = models.BinaryField(default=b"", editable=False)  # of length 1, in 16-bit floats
    signs = models.TextField(default="", editable=False)  # a bit for each of those, in hexadecimal
    vector_model = models.CharField(max_length=255, default="", db_index=True, editable=False)

    class Meta:
        abstract = True
