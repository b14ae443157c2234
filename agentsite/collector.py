"""Keeps the garbage collector from pausing every stream to look through imported code."""

import gc

STARTING_OBJECTS = 500_000  # more than a process makes as it starts
YOUNG_OBJECTS = 20_000  # Python's default is at most 2,000


def hold_off() -> None:
    """Call it before the imports, which make many objects and next to no garbage."""
    gc.set_threshold(STARTING_OBJECTS)


def settle() -> None:
    """Call it once the process has imported what it will keep."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
