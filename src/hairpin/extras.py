"""Optional dependencies, and how to get them."""

import importlib.util
import sys

from hairpin.errors import InputError

# As in pyproject.toml. Each is imported under the name by which it is installed.
EXTRAS = {
    "argoverse": ["pyarrow>=16"],
    "carla": ["carla>=0.9.16"],
    "onnx": ["onnx>=1.18", "onnxruntime>=1.22", "onnxscript>=0.7"],
    "pettingzoo": ["pettingzoo>=1.25"],
    "sweep": ["optuna>=4.4"],
    "wandb": ["wandb>=0.20"],
}
_REMARKS = {"carla": " (for Linux and Windows on x86-64, with Python up to 3.12)"}


class MissingExtraError(InputError):
    """The fault lies with the installation, and not with the input."""


def require_extra(extra: str, purpose: str) -> None:
    """Refuse `purpose` unless the extra is installed, with a command that installs it.

    The command names the packages themselves. Hairpin is not on PyPI, where `hairpin[extra]` could
    be somebody else's package.
    """
    requirements = EXTRAS[extra]
    if all(importlib.util.find_spec(each.partition(">")[0]) for each in requirements):
        return
    # Double quotes are the only ones that Windows' shell shares with the others.
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    command = " ".join([python, "-m pip install", *(f'"{each}"' for each in requirements)])
    raise MissingExtraError(
        f"{purpose} needs the `{extra}` extra{_REMARKS.get(extra, '')}: {command}"
    )
