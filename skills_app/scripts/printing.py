"""Collects what a script prints."""

import os
import threading

from skills_app.conf import conf


class Stream(threading.Thread):
    """A pipe, since a script that opens ``/dev/stderr`` would empty a file."""

    def __init__(self) -> None:
        super().__init__(name="skills-stream", daemon=True)
        self.size = 0
        self._limit = conf.SCRIPT_PRINT_BYTES
        self._kept = bytearray()
        self._source, sink = os.pipe()
        os.fchmod(sink, 0o622)  # The script may run as another user.
        self.sink = os.fdopen(sink, "wb")
        self.start()

    def run(self) -> None:
        with os.fdopen(self._source, "rb", buffering=0) as source:
            while piece := source.read(1 << 16):
                self._kept += piece[: self._limit - len(self._kept)]
                self.size += len(piece)

    def text(self) -> str:
        """Once the sandbox has ended."""
        self.sink.close()
        self.join(5)
        return self._kept.decode(errors="replace")
