"""A parser for each format. They need no Django, so that a process for them starts quickly."""
