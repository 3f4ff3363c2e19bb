"""Saving Matplotlib figures, and showing users' names in them as plain text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import ExifTags, Image

from hairpin.errors import InputError
from hairpin.files import replacing
from hairpin.runs.outputs import MAKER, one_line

# Those of Okabe and Ito, which the colour-blind can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_FILE_TYPES = ("png", "jpg", "jpeg", "webp", "pdf", "svg")
_DOTS_PER_INCH = 150
# Publishers refuse Matplotlib's default of Type 3 fonts.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
_STYLE |= {"svg.fonttype": "none", "axes.formatter.use_mathtext": False}


def save_figure(path: Path, draw: Callable[[], Figure]) -> None:
    """Draw a figure and write it. The extension of `path` picks the file type."""
    file_type = file_type_of(path)
    try:
        # The file is opened first, so that a bad path is refused before any drawing.
        with replacing(path) as partial, partial.open("wb") as file, mpl.rc_context(_STYLE):
            options = {"dpi": _DOTS_PER_INCH, "bbox_inches": "tight", **_signature(file_type)}
            draw().savefig(file, format=file_type, **options)
    except OSError as error:
        raise InputError(f"{path}: cannot write the plot ({error.strerror})") from error


def file_type_of(path: Path) -> str:
    file_type = path.suffix.lower().removeprefix(".")
    if file_type not in _FILE_TYPES:
        endings = ", ".join(f".{known}" for known in _FILE_TYPES)
        raise InputError(f"{path}: the name of a plot must end in one of {endings}")
    return file_type


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]], columns: int) -> None:
    """Put a legend under a figure. Names are set afterwards, as a leading _ would hide one."""
    handles, options = [handle for handle, _ in entries], {"frameon": False, "fontsize": 9}
    legend = figure.legend(
        handles, ["-"] * len(entries), loc="outside lower center", ncols=columns, **options
    )
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(one_line(name))


def _signature(file_type: str) -> dict[str, Any]:
    """Give the options of `savefig` that mark a file as a plot which a later one may replace."""
    if file_type in ("png", "pdf", "svg"):
        return {"metadata": {"Creator": MAKER}}
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = MAKER
    return {"pil_kwargs": {"exif": exif}}
