import importlib.util
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest
from numba.core.codegen import CPUCodegen

import hairpin
from hairpin.sim import kernel_cache
from hairpin.sim.compiler import Kernel

KERNELS = """
from hairpin.sim.jit import kernel
from hairpin.sim.simd import bits_at_most, load
from hairpin.sim.state import wrap_angle

@kernel
def element(values, index):
    return values[index] + 1

@kernel
def two_elements(values):
    return element(values, 1) + element(values, 2)

@kernel
def last_element(values):
    return element(values, len(values) - 1)

@kernel
def packed(values, index):
    return bits_at_most(load(values, index), 0)

@kernel
def wrapped(angle):
    return wrap_angle(angle)

@kernel
def inner(record):
    total = 0.0
    for index in range(record.count):
        total = (total + record.wanted) % 1000 + index
    return total

@kernel
def outer(record):
    return inner(record)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "own_kernels.py").write_text(KERNELS, encoding="utf-8")
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def afresh(folder, monkeypatch):
    """Imports the kernels as a new process would."""

    def load():
        kernel_cache._file_digest.cache_clear()
        spec = importlib.util.spec_from_file_location("own_kernels", folder / "own_kernels.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module

    return load


def is_cached(kernels, expected=3):
    assert kernels.element(np.arange(4), 2) == expected
    return bool(kernels.element.stats.cache_hits)


def start(folder, code, package=None):
    package = package or Path(hairpin.__file__).parent
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    command = [sys.executable, "-B", "-c", f"from own_kernels import *\n{code}"]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return printed.split()


def test_a_kernel_is_compiled_once_and_again_when_its_file_changes(afresh, folder):
    assert [is_cached(afresh()), is_cached(afresh())] == [False, True]
    (folder / "own_kernels.py").write_text(KERNELS.replace("+ 1\n", "+ 10\n"), encoding="utf-8")
    assert not is_cached(afresh(), 12)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba, "__version__", "99.0"),
        (llvmlite, "__version__", "99.0"),
        (numba.config, "BOUNDSCHECK", int(not numba.config.BOUNDSCHECK)),
        (CPUCodegen, "magic_tuple", lambda self: ("another", "processor", "")),
    ],
)
def test_code_for_other_tools_or_processors_is_not_used(afresh, monkeypatch, owner, name, value):
    is_cached(afresh())
    monkeypatch.setattr(owner, name, value)
    assert [is_cached(afresh()), is_cached(afresh())] == [False, True]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-3], lambda x: x[:900] + bytes(99) + x[999:]]
)
def test_a_damaged_entry_is_compiled_again(afresh, folder, damage):
    is_cached(afresh())
    (entry,) = (path for path in (folder / "cache").glob("*/*/*") if path.suffix != ".lock")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_cached(afresh()), is_cached(afresh())] == [False, True]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX owners and modes")
@pytest.mark.parametrize("exposure", [0o664, 0o646, "another owner"])
def test_an_entry_that_others_can_write_is_not_loaded(afresh, folder, caplog, exposure):
    umask = os.umask(0)
    try:
        assert [is_cached(afresh()), is_cached(afresh())] == [False, True]
    finally:
        os.umask(umask)
    (entry,) = (path for path in (folder / "cache").glob("*/*/*") if path.suffix != ".lock")
    if isinstance(exposure, int):
        entry.chmod(exposure)
    elif os.geteuid() == 0:
        os.chown(entry, 12345, -1)
    else:
        pytest.skip("only root can give a file away")
    assert [is_cached(afresh()), is_cached(afresh())] == [False, True]
    assert caplog.text.count("other users can change it") == 1


def test_compiling_is_announced_even_if_other_kernels_are_cached(afresh, caplog):
    caplog.set_level(logging.INFO, "hairpin")
    is_cached(afresh())
    kernel_cache.announce_compiling.cache_clear()
    is_cached(kernels := afresh())
    assert not caplog.messages
    kernels.element(np.zeros(1), 0)
    kernels.element(np.zeros(1, np.float32), 0)
    assert caplog.messages == [kernel_cache.COMPILING]


def test_bounds_checking_covers_arrays_and_simd(afresh, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    kernels, values = afresh(), np.zeros(20, np.float32)
    assert kernels.packed(values, 4) == 0xFFFF
    for kernel, index in (kernels.element, 20), (kernels.packed, 5), (kernels.packed, -1):
        with pytest.raises(IndexError):
            kernel(values, index)


def test_a_change_to_a_called_kernel_is_seen_and_the_package_is_never_written_to(folder):
    package = folder / "site" / "hairpin"
    shutil.copytree(Path(hairpin.__file__).parent, package, ignore=shutil.ignore_patterns("__pyc*"))
    files, state = set(package.rglob("*")), package / "sim" / "state.py"
    assert output(start(folder, "print(wrapped(1.0))", package)) == ["1.0"]
    with state.open("a", encoding="utf-8") as file:
        file.write("\n@inlined\ndef wrap_angle(angle):\n    return -angle\n")
    assert output(start(folder, "print(wrapped(1.0))", package)) == ["-1.0"]
    assert set(package.rglob("*")) == files


def test_processes_that_compile_at_once_for_other_types_are_not_mixed_up(folder):
    call = "from hairpin.sim.jit import as_record\nprint(outer(as_record({})))\n"
    calls = (
        call.format("wanted=2.0, count=1, other=3.0"),
        call.format("other=5.0, count=1, wanted=7.0"),
    )
    for process in [start(folder, each) for each in calls]:
        output(process)
    both = start(folder, "".join(calls) + "print(sum(outer.stats.cache_hits.values()))")
    assert output(both) == ["2.0", "7.0", "2"]


def test_a_callee_is_compiled_once_for_all_constants_and_processes(afresh, monkeypatch):
    kernels = afresh()
    assert kernels.two_elements(np.arange(4)) == 5
    assert len(kernels.element._callee_signatures) == 1
    assert not kernels.element.signatures
    monkeypatch.setattr(Kernel, "_compile_callee", pytest.fail)
    assert afresh().last_element(np.arange(4)) == 4
