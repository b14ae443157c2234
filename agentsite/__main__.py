import sys
from pathlib import Path

from django.core.management import execute_from_command_line

from agentsite import collector
from agentsite.environment import ConfigurationError


def main() -> None:
    sys.path.append(str(Path.cwd()))  # for settings of your own, as with manage.py
    collector.settle()  # A command may run for long, and has no later moment for it.
    try:
        execute_from_command_line()
    except ConfigurationError as error:
        sys.exit(f"Cannot start: {error}")


if __name__ == "__main__":
    main()
