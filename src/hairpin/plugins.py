"""Users' own code, named in settings as `module:Name` or `path/to/file.py:Name`."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from hairpin.errors import InputError
from hairpin.sharing import is_withheld


def load_plugin(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"'{reference}' should have the form module:Name or file.py:Name.")
    module = import_source(source)
    if not hasattr(module, name):
        raise InputError(f"{source} defines nothing called '{name}'.")
    return getattr(module, name)


def import_source(source: str) -> ModuleType:
    """Import a module by its name, or a `.py` file by its path."""
    if source.endswith(".py"):
        return _import_file(Path(source))
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"'{source}' is neither the name of a module nor a .py file.")
    # Unlike `python -m`, a console script does not look in the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import {source}: {error}.") from error


def _import_file(path: Path) -> ModuleType:
    if is_withheld(str(path)):
        raise InputError(
            f"The code {path.name} is needed. Put it in the working folder, or beside the "
            "checkpoint or the records that name it."
        )
    name = str(path.resolve())
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None or not path.is_file():
            raise InputError(f"{path}: no such file.")
        # As when a script is run, it may import the modules beside it.
        if (folder := str(path.resolve().parent)) not in sys.path:
            sys.path.append(folder)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
