"""Hairpin's child processes spend seconds on imports. Forks of a prepared process start at once."""

import multiprocessing
import os
import signal
import subprocess
import time
from multiprocessing.connection import Connection

PREPARED = ["hairpin.sweeps.trial"]
START = """
import os, sys, tempfile
for number, end in streams.items():
    os.dup2(end.fileno(), number)
    end.close()
os.environ.clear()
os.environ.update(env)
sys.stdin, tempfile.tempdir = open(0, closefd=False), None
os.setpgid(0, 0)
exec(code)
"""


def popen(command, **options):
    """Stand in for `subprocess.Popen` in `hairpin.distributed.process`."""
    can_fork = "-c" in command and "forkserver" in multiprocessing.get_all_start_methods()
    return Forked(command[-1], **options) if can_fork else subprocess.Popen(command, **options)


class Forked:
    def __init__(self, code, env, stdin, stdout, stderr=None, **_):
        (child_in, into), (out_of, child_out) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(into, "wb", 0), os.fdopen(out_of, "rb", 0)
        if stdout != subprocess.PIPE:
            os.dup2(stdout, child_out)
        ends = child_in, child_out, os.dup(stderr.fileno() if stderr else 2)
        streams = dict(enumerate(map(Connection, ends)))
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PREPARED)
        names = {"streams": streams, "env": env, "code": code}
        self.process = context.Process(target=exec, args=(START, names))
        self.process.start()
        self.pid = self.process.pid
        for end in streams.values():
            end.close()
        while self.poll() is None and os.getpgid(self.pid) != self.pid:
            time.sleep(0.005)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdin.close()
        self.stdout.close()
        self.process.join()
        self.returncode = self.poll()

    def poll(self):
        return self.process.exitcode

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
