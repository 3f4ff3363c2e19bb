import platform
import subprocess
import sys

import pytest

from hairpin.training import allocator

# In a process of its own, since the setting cannot be undone.
COUNT_FAULTS = """
import resource
from hairpin.training.allocator import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(20)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

assert keep_freed_memory()
print(faults(), faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_memory_that_was_freed_is_used_again_without_page_faults():
    output = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS])
    first, second = map(int, output.split())
    assert second <= first / 10


def test_other_c_libraries_are_left_alone(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    assert not allocator.keep_freed_memory()
