"""A child process's side: a line of JSON in for each job, and a line of JSON out."""

import faulthandler
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

Attempt = Callable[[str, Path], str | None]
"""Does the job of a name in a folder, and returns what went wrong if anything did."""


def serve(prepare: Callable[[], Attempt]) -> None:
    """`prepare` has the slow imports, and is called within the first job's time."""
    # The pipes are for jobs alone, whatever users' environments read or print.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    attempt = None
    for line in requests:
        request = json.loads(line)
        # This watchdog needs no GIL, so it can tell where any hang is.
        faulthandler.dump_traceback_later(request["timeout"], exit=True)
        attempt = attempt or prepare()
        error = attempt(request["name"], Path(request["folder"]))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps({"error": error}), file=replies, flush=True)


def _evaluator() -> Attempt:
    from hairpin.runs.folder import RunFolder
    from hairpin.training.jobs.job import JobRunner

    return JobRunner(RunFolder(sys.argv[1]).read_config()).attempt


if __name__ == "__main__":
    serve(_evaluator)
