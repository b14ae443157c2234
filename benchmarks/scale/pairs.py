"""Repeats ``streams`` on several web processes and as many workers.

The sockets are dealt out in turn. Memory is the largest process's, and the rest are totals.
"""

import argparse
from typing import Any

from benchmarks.scale import streams
from benchmarks.scale.options import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pairs", type=positive, default=2, help="of a web process and a worker")


def run(options: argparse.Namespace) -> dict[str, Any]:
    return streams.run(options, options.pairs)
