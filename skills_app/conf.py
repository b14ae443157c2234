"""Settings, read from Django's with the prefix ``SKILLS_``. The defaults hold without Django."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from django.conf import ENVIRONMENT_VARIABLE, settings


class Settings:
    SOURCES: Mapping[str, Any] = MappingProxyType(
        {"database": "skills_app.Database", "apps": "skills_app.InstalledApps"}
    )
    MAX_CATALOGUE_CHARS: int = 40_000
    MAX_MANIFEST_BYTES: int = 1_000_000
    MAX_FRONT_MATTER_CHARS: int = 64_000
    MAX_YAML_ALIASES: int = 20
    MAX_FILES: int = 2000
    MAX_SKILL_BYTES: int = 50_000_000
    MAX_READ_BYTES: int = 40_000
    MAX_ZIP_ENTRIES: int = 10_000
    MAX_ZIP_BYTES: int = 200_000_000

    RUNNER: str = "skills_app.Sandbox"
    PYTHON: str | Path = ""
    SCRIPT_MOUNTS: Sequence[str | Path] = ()
    SCRIPT_TIMEOUT: float = 30
    SCRIPT_MEMORY: int = 512_000_000
    SCRIPT_PROCESSES: int = 32
    SCRIPT_PRINT_BYTES: int = 1_000_000
    SCRIPT_INPUT_BYTES: int = 100_000_000
    SCRIPT_INPUT_FILES: int = 100
    SCRIPT_OUTPUT_BYTES: int = 20_000_000
    SCRIPT_OUTPUT_FILES: int = 100
    SCRIPT_TOOL_CALLS: int = 100
    MAX_STORED_BYTES: int = 200_000_000
    MAX_STORED_FILES: int = 2000

    def __getattribute__(self, name: str) -> Any:
        default = super().__getattribute__(name)
        if settings.configured or ENVIRONMENT_VARIABLE in os.environ:
            return getattr(settings, f"SKILLS_{name}", default)
        return default


conf = Settings()
