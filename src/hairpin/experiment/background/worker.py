"""The evaluator process: a line of JSON in for each job, and a line of JSON out."""

import faulthandler
import json
import os
import sys
from pathlib import Path


def main(run: Path) -> None:
    # The pipes are for jobs alone, whatever users' environments read or print.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    runner = None
    for line in requests:
        request = json.loads(line)
        # This watchdog needs no GIL, so it can tell where any hang is.
        faulthandler.dump_traceback_later(request["timeout"], exit=True)

        from hairpin.experiment.background.jobs import JobRunner
        from hairpin.experiment.run_folder import RunFolder

        runner = runner or JobRunner(RunFolder(run).read_config())
        error = runner.attempt(request["name"], Path(request["folder"]))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps({"error": error}), file=replies, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
