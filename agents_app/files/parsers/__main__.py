"""A program that parses the file on its standard input, and prints a line for each finding.

It has a process of its own, because nothing else can stop a parser that a file has sent astray.
"""

import json
import sys
from typing import Any

from .base import Findings, Refusal


def findings_for(job: dict[str, Any], data: bytes) -> Findings:
    if "pages" in job:
        from . import pdf

        return pdf.draw(data, job["pages"], job["limits"])
    if "limits" in job:
        from . import images

        return images.draw(data, job["limits"])
    from .dispatch import parse

    return parse(job["name"], data)


def report(kind: str, value: Any) -> None:
    sys.stdout.write(json.dumps([kind, value]) + "\n")
    sys.stdout.flush()


def main() -> None:
    job = json.loads(sys.stdin.buffer.readline())
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (job["memory"], job["memory"]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (job["cpu"], job["cpu"]))  # if its parent dies
    room = job.get("chars", 0)
    try:
        for kind, value in findings_for(job, sys.stdin.buffer.read()):
            report(kind, value[: room + 1] if kind == "text" else value)
            if kind == "text" and (room := room - len(value)) < 0:
                break
    except Refusal as refusal:
        report("end", str(refusal))
    except MemoryError:
        report("end", "memory")
    except ImportError as error:
        report("missing", str(error))
    except Exception:  # Each library has its own errors.
        report("end", "damaged")
    else:
        report("end", "")


if __name__ == "__main__":
    main()
