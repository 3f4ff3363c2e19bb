import shlex
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from hairpin import InputError, __version__
from hairpin.extras import EXTRAS, require_extra

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def test_the_wheel_holds_every_file_of_the_package_and_the_licence(tmp_path, monkeypatch):
    backend = pytest.importorskip("hatchling.build", reason="the dev extra is not installed")
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / backend.build_wheel(str(tmp_path))) as wheel:
        held = set(wheel.namelist())
    # Building obeys .gitignore, where `runs/` or `build/` could hide a folder of the package.
    files = [x for x in (ROOT / "src" / "hairpin").rglob("[!.]*") if x.is_file()]
    wanted = {x.relative_to(ROOT / "src").as_posix() for x in files if x.suffix != ".pyc"}
    assert {Path(name).suffix for name in wanted} >= {".py", ".toml", ".html", ".js", ".typed"}
    assert wanted <= held
    assert f"hairpin-{__version__}.dist-info/licenses/LICENSE" in held


@pytest.mark.parametrize("extra", sorted(PROJECT["optional-dependencies"].keys() - {"all", "dev"}))
@pytest.mark.parametrize("python", ["/opt/venv/bin/python", "C:/Program Files/python.exe"])
def test_a_missing_extra_names_a_command_for_its_own_packages(extra, python, monkeypatch):
    declared = [Requirement(each) for each in PROJECT["optional-dependencies"][extra]]
    monkeypatch.setitem(sys.modules, Requirement(EXTRAS[extra][-1]).name, None)
    monkeypatch.setattr(sys, "executable", python)
    with pytest.raises(InputError, match=f"This needs the `{extra}` extra") as refusal:
        require_extra(extra, "This")
    command = shlex.split(str(refusal.value).partition(": ")[2])
    assert command == [
        python,
        "-m",
        "pip",
        "install",
        *(f"{x.name}{x.specifier}" for x in declared),
    ]
