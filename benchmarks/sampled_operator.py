"""`fixpoint`, counting where its CPU goes. At exit the counts are written to the file named in SAMPLES."""

import atexit
import json
import os
import signal
from collections import Counter
from pathlib import Path
from types import FrameType

from controller.cli.main import main

_EVERY_SECONDS = 0.004

# A sample counts for the first of these that is anywhere on the stack.
_PARTS = {
    "Watches, in kopf and our triggers": ("/kopf/_", "runtime/kopf_"),
    "The call to the target": ("connections/http",),
    "Requests to the API server": ("cluster/kubernetes_client.py",),
    "The pass: checks, rendering, hashes, records and status": ("controller/reconcile/",),
    "The work queue and metrics": ("runtime/workers.py", "runtime/work_queue.py"),
    "Sockets, TLS and HTTP parsing": ("/aiohttp/", "/sslproto.py", "/selector_events.py"),
}
_REST = "The event loop"

samples: Counter[str] = Counter()


def _sample(_: int, frame: FrameType | None) -> None:
    files = []
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    stack = " ".join(files)
    samples[
        next((part for part, marks in _PARTS.items() if any(mark in stack for mark in marks)), _REST)
    ] += 1


def _finish() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)
    Path(os.environ["SAMPLES"]).write_text(json.dumps(samples))


if __name__ == "__main__":
    atexit.register(_finish)
    signal.signal(signal.SIGPROF, _sample)
    signal.setitimer(signal.ITIMER_PROF, _EVERY_SECONDS, _EVERY_SECONDS)
    main()
