"""Runs skills' scripts, in a sandbox."""

from .base import Outcome, Runner, Script
from .bridge import Bridge, Grants
from .inputs import InputFile
from .sandbox import Sandbox

__all__ = ["Bridge", "Grants", "InputFile", "Outcome", "Runner", "Sandbox", "Script"]
