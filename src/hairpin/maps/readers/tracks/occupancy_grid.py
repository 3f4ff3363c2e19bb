"""ROS occupancy grids: a YAML file that places an image, as `map_server` reads them."""

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hairpin.arrays import Bools, Floats
from hairpin.config.maps import Start
from hairpin.errors import InputError
from hairpin.maps.geometry import cross, tangents
from hairpin.maps.readers.source import MapFile, file_beside, parse_yaml
from hairpin.maps.readers.tracks.mask import Loop, find_loop
from hairpin.maps.readers.tracks.points import TrackPoints, build_track_scene
from hairpin.maps.readers.validation import LARGEST_NUMBER, Limit
from hairpin.maps.scene import Scene

_LARGEST_FILE = 16_000  # bytes; larger files are not searched for the keys
_KEYS = re.compile(r"""(?:^|[{,\r])\s*["']?(image|resolution|free_thresh)["']?\s*:""", re.MULTILINE)
_SPECK_METRES, _SPECK_CELLS = 0.3, 4.0
_Coordinate = Annotated[float, Field(gt=-LARGEST_NUMBER, lt=LARGEST_NUMBER)]


class _Grid(BaseModel):
    """These are the keys of the YAML file. Where ROS has no default, its usual value is one."""

    model_config = ConfigDict(allow_inf_nan=False)

    image: str = Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")
    resolution: float = Field(ge=1e-4, le=100)
    origin: tuple[_Coordinate, _Coordinate, _Coordinate]  # the lower left corner's x, y and yaw
    negate: bool = False
    occupied_thresh: float = Field(0.65, ge=0, le=1)
    free_thresh: float = Field(0.196, ge=0, le=1)
    mode: Annotated[
        Literal["trinary", "scale", "raw"], BeforeValidator(lambda name: str(name).lower())
    ] = "trinary"
    start: Start | None = None  # Hairpin's own key, which ROS ignores


def recognises(file: MapFile) -> bool:
    is_small = file.path.stat().st_size <= _LARGEST_FILE and not file.is_tfrecord
    return is_small and len(set(_KEYS.findall(file.text[:_LARGEST_FILE]))) > 1


def companions(file: MapFile) -> list[Path]:
    return [file_beside(file.path, _read_keys(file).image)]


def read(file: MapFile) -> Iterator[Scene]:
    grid = _read_keys(file)
    image = MapFile(companions(file)[0], file.settings)
    free = _read_free_cells(image, grid)[::-1]  # an image's first row is the map's last
    corner, step = complex(*grid.origin[:2]), grid.resolution * np.exp(1j * grid.origin[2])

    def to_metres(cells: Floats) -> Floats:
        places = corner + ((cells + 0.5) @ (1, 1j)) * step
        return np.column_stack([places.real, places.imag])

    def ask(examples: Floats) -> str:
        places = " or ".join(f"[{x:.1f}, {y:.1f}]" for x, y in to_metres(examples))
        return (
            "give a point on yours, in metres, as the line 'start: [x, y]' in this file or as "
            f"maps.start, such as {places}"
        )

    start, point = grid.start or file.settings.start, None
    if start:
        cell = (complex(*start[:2]) - corner) / step
        point = np.array([cell.real, cell.imag]) - 0.5
    speck = max(_SPECK_METRES / grid.resolution, _SPECK_CELLS)
    found = find_loop(free, point, speck=speck, ask=ask)
    loop = Loop(to_metres(found.centre), found.half_widths * grid.resolution)
    order, notices = _order_points(loop, start)
    widths = np.column_stack([loop.half_widths[order]] * 2)
    track = TrackPoints("occupancy-grid", loop.centre[order], widths, notices=notices)
    yield build_track_scene("", track, file.settings)


def _read_keys(file: MapFile) -> _Grid:
    try:
        return _Grid.model_validate(parse_yaml(file.text))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        key = first["loc"][0] if first["loc"] else "YAML"
        raise InputError(f"the occupancy grid's {key} is wrong: {first['msg'].lower()}") from error


def _read_free_cells(file: MapFile, grid: _Grid) -> Bools:
    """Return [rows, columns]. Cells that are unknown, or transparent, are not free."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):  # of a size that is refused below
            image = Image.open(io.BytesIO(file.content), formats=["PNG", "PPM", "BMP", "JPEG"])
        Limit.CELLS.check(image.width * image.height)
        is_deep = image.mode.startswith("I")
        opaque: Bools | bool = True
        if is_deep or (image.mode == "L" and not image.has_transparency_data):
            levels, white = np.asarray(image), 65535 if is_deep else 255
        else:
            channels = np.asarray(image.convert("RGBA"))
            levels, white = channels[..., :3].sum(axis=2, dtype=np.uint16), 3 * 255
            opaque = channels[..., 3] > 127
    except InputError as error:
        raise InputError(f"its image {file.path.name}: {error}") from error
    except Image.DecompressionBombError:
        Limit.CELLS.check(np.inf)
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(
            f"its image {file.path.name} is damaged, or is no PGM, PNG, BMP or JPEG file"
        ) from error
    shades = np.arange(white + 1) / white
    occupancy = 2.55 * shades if grid.mode == "raw" else shades if grid.negate else 1 - shades
    is_free = (occupancy < grid.free_thresh) & (occupancy <= grid.occupied_thresh)
    return np.asarray(is_free[levels] & opaque)


def _order_points(loop: Loop, start: tuple[float, ...] | None) -> tuple[list[int], tuple[str, ...]]:
    """Return the loop's indices in driving order, and a notice if the direction is a guess.

    SLAM puts the map's zero where the car set off, heading along x.
    """
    place = np.array(start[:2] if start else (0.0, 0.0))
    first = int(np.linalg.norm(loop.centre - place, axis=1).argmin())
    onward = tangents(loop.centre, closed=True)[first]
    spokes = loop.centre - loop.centre[0]
    is_clockwise = cross(spokes, np.roll(spokes, -1, axis=0)).sum() < 0
    is_given = start is not None and len(start) > 2
    if start and is_given:
        is_forward = onward @ (np.cos(start[2]), np.sin(start[2])) > 0
    elif not start and loop.covers(place[None])[0] and abs(onward[0]) > abs(onward[1]):
        is_forward = onward[0] > 0
    else:
        is_forward = is_clockwise
    order = (first + np.arange(len(spokes)) * (1 if is_forward else -1)) % len(spokes)
    sense = "clockwise" if is_forward == is_clockwise else "anticlockwise"
    notice = f"The grid gives no direction, so the lap runs {sense} (maps.start)."
    return order.tolist(), () if is_given else (notice,)
