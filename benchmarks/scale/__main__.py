"""Loads a site of its own, and prints each figure beside its target. Exits with 1 on a miss.

Needs Linux, PostgreSQL and Redis. The load comes from the same machine, so keep that quiet.
"""

import argparse
import json
import signal
import sys
from pathlib import Path
from types import ModuleType

from benchmarks.scale import ceiling, fairness, memory, pairs, sockets, stored, streams
from benchmarks.stack import MissingProgram

SCENARIOS: dict[str, ModuleType] = {
    "streams": streams,
    "pairs": pairs,
    "fairness": fairness,
    "sockets": sockets,
    "memory": memory,
    "stored": stored,
    "ceiling": ceiling,
}
DEFAULT = ["streams", "pairs", "fairness", "sockets", "memory", "stored"]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "scenarios",
        nargs="*",
        metavar="SCENARIO",
        help=f"any of {', '.join(SCENARIOS)} (default: {' '.join(DEFAULT)})",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    for name, scenario in SCENARIOS.items():
        scenario.add_arguments(parser.add_argument_group(name, scenario.__doc__))
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"{unknown[0]!r} is not a scenario: choose from {', '.join(SCENARIOS)}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")

    results = {}
    for name in options.scenarios or DEFAULT:
        try:
            results[name] = SCENARIOS[name].run(options)
        except MissingProgram as error:
            parser.error(str(error))
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    missed = [name for name, result in results.items() if result["missed"]]
    print(f"\nMissed a target: {', '.join(missed)}." if missed else "\nEvery target was met.")
    return int(bool(missed))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the site is stopped too.
    sys.exit(main())
