"""How the world looks in an episode. It is drawn from the episode's seed, and so needs no state."""

import math
from enum import IntEnum

import numpy as np

from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.sensors.patterns import BARS, BLOTCHES, DAPPLES, GRIT, PLANKS, TILES
from hairpin.sim.state import integer, mix, uniform

Colour = tuple[float, float, float]
HAZE: Colour = (200.0, 216.0, 230.0)
MOST_BLUR = 2  # passes down the frame, each of which reaches one row further


class Material(IntEnum):
    FIXED = 0
    ASPHALT = 1
    WHITE_LINE = 2
    YELLOW_LINE = 3
    KERB = 4
    BARRIER = 5
    TREE = 6
    # These show only in some random looks.
    WIDE_EDGE = 7
    SOLID_CENTRE = 8
    DOTTED_CENTRE = 9
    SHOULDER = 10
    FENCE = 11
    MARKER_CONE = 12
    CLUTTER = 13


_FINISH = record_type(
    kept="f4",  # share of a panel's own colour
    added=("f4", (3,)),
    height="f4",  # a factor; 0 hides it
)
_LAYER = record_type(
    pattern="i4",
    cos="f4",  # of the way that it runs, times its cells a metre
    sin="f4",
)
LOOK = record_type(
    rng="u8",
    finishes=(_FINISH, (len(Material),)),
    ground="u4",  # as shaded pixels
    hills="u4",
    stripes="u4",
    air=("f8", (3,)),
    zenith=("f8", (3,)),
    skyline="f4",  # a factor on its height
    # The rest is laid over the shaded frame. Depths are shares of brightness.
    texture=_LAYER,
    road_texture="f4",
    ground_texture="f4",
    shade=_LAYER,
    shade_depth="f4",
    backdrop_depth="f4",
    gain=("f4", (3,)),
    veil="f4",
    blur_down="i4",
    blur_across="i4",
)
_LOOK_STREAM = np.uint64(0xD1B54A32D192ED03)  # keeps looks unrelated to the episode's other draws


def plain_looks(count: int) -> Records:
    looks = np.zeros(count, LOOK)
    looks["finishes"]["kept"] = looks["skyline"] = looks["gain"] = 1
    looks["finishes"]["height"][:, : Material.WIDE_EDGE] = 1
    looks["ground"], looks["hills"] = 78 | 134 << 8 | 58 << 16, 134 | 164 << 8 | 176 << 16
    looks["stripes"], looks["air"], looks["zenith"] = 0x080808, HAZE, (72, 134, 218)
    return looks


@kernel
def vary_look(look: Record, seed: np.uint64, variety: Record) -> None:
    """Change a plain look."""
    look.rng = mix(seed ^ _LOOK_STREAM)
    if _chance(look, variety.markings):
        _vary_markings(look)
    if _chance(look, variety.scenery):
        _vary_scenery(look)
    road_level = _vary_colours(look) if _chance(look, variety.colours) else 90.0
    if _chance(look, variety.textures):
        _lay(look, look.texture, (GRIT, BLOTCHES, TILES, PLANKS)[integer(look, 4)], 5.0, 16.0)
        look.road_texture = uniform(look, 0.03, 0.25)
        is_floor = look.stripes == 0 and _chance(look, 0.6)
        look.ground_texture = look.road_texture if is_floor else uniform(look, 0.05, 0.45)
    if _chance(look, variety.shadows):
        _lay(look, look.shade, DAPPLES if _chance(look, 0.7) else BARS, 1.2, 4.0)
        look.shade_depth = uniform(look, -0.5, -0.15) if _chance(look, 0.75) else 0.25
    if _chance(look, variety.light):
        exposure = uniform(look, 0.55, min(185 / road_level, 1.4))  # paint stays the brighter
        for channel in range(3):
            look.gain[channel] = exposure * uniform(look, 0.88, 1.12)
        look.veil = uniform(look, -10, 25)
    if _chance(look, variety.blur):
        look.blur_down = 1 + integer(look, MOST_BLUR)
        look.blur_across = look.blur_down + integer(look, 5)


@kernel
def remount(lens: Record, look: Record, variety: Record) -> None:
    """Move a nominal lens, going on with the look's random numbers."""
    reach = variety.mounting * lens.mount_z
    lens.mount_x += uniform(look, -reach, reach)
    lens.mount_y += uniform(look, -reach, reach)
    lens.mount_z += uniform(look, -reach, reach)
    lens.focal *= 1 + uniform(look, -variety.mounting, variety.mounting) / 2
    lens.yaw += uniform(look, -variety.aim, variety.aim)
    lens.pitch += uniform(look, -variety.aim, variety.aim)
    half_view = math.atan(lens.width / 2 / lens.focal)
    lens.cos_half_view, lens.sin_half_view = math.cos(half_view), math.sin(half_view)
    lens.cos_pitch, lens.sin_pitch = math.cos(lens.pitch), math.sin(lens.pitch)


@kernel
def _vary_markings(look: Record) -> None:
    centre = uniform(look, 0, 1)  # the last tenth have none
    _show(look, Material.YELLOW_LINE, centre < 0.2)
    _show(look, Material.SOLID_CENTRE, 0.2 <= centre < 0.55)
    _show(look, Material.DOTTED_CENTRE, 0.55 <= centre < 0.9)
    _show(look, Material.WIDE_EDGE, _chance(look, 0.6))
    _show(look, Material.KERB, _chance(look, 0.15))


@kernel
def _vary_scenery(look: Record) -> None:
    _show(look, Material.BARRIER, uniform(look, 0.5, 2.5) * _chance(look, 0.55))
    _show(look, Material.TREE, uniform(look, 0.6, 1.8) * _chance(look, 0.5))
    _show(look, Material.FENCE, uniform(look, 0.4, 1.5) * _chance(look, 0.25))
    _show(look, Material.CLUTTER, uniform(look, 0.4, 1.5) * _chance(look, 0.5))
    _show(look, Material.MARKER_CONE, uniform(look, 0.6, 1.3) * _chance(look, 0.4))
    _show(look, Material.SHOULDER, _chance(look, 0.25))
    is_indoors = _chance(look, 0.5)
    look.skyline = uniform(look, 2, 10) if is_indoors else uniform(look, 0.1, 2)
    look.backdrop_depth = uniform(look, 0.2, 0.9) * is_indoors


@kernel
def _vary_colours(look: Record) -> float:
    """Returns the road's brightness."""
    level = uniform(look, 35, 175)
    road, ground = _tinted(look, level, 0.11), _tinted(look, uniform(look, 40, 180), 0.45)
    if _chance(look, 0.3):  # a floor, where only paint shows the track
        ground, look.stripes = road, 0
        _show(look, Material.WIDE_EDGE, 1.0)
    look.ground = _pixel(ground)
    _paint(look, Material.ASPHALT, road, 0.0)
    bright = uniform(look, max(level + 65, 170), 248)
    white = _tinted(look, bright, 0.04)
    yellow = bright, bright * uniform(look, 0.65, 0.95), bright * uniform(look, 0.05, 0.5)
    edge, centre = yellow if _chance(look, 0.1) else white, white if _chance(look, 0.1) else yellow
    for line in (Material.WHITE_LINE, Material.WIDE_EDGE):
        _paint(look, line, edge, 0.0)
    for middle in (Material.YELLOW_LINE, Material.SOLID_CENTRE, Material.DOTTED_CENTRE):
        _paint(look, middle, centre, 0.0)
    for thing in (Material.BARRIER, Material.TREE, Material.SHOULDER, Material.CLUTTER):
        _paint(look, thing, _tinted(look, uniform(look, 15, 200), 0.4), uniform(look, 0, 1) ** 2)
    air, zenith = _tinted(look, uniform(look, 60, 230), 0.1), _tinted(look, 130, 0.6)
    for channel in range(3):
        look.air[channel], look.zenith[channel] = air[channel], zenith[channel]
    look.hills = _pixel(_tinted(look, uniform(look, 20, 200), 0.25))
    return level


@kernel
def _chance(look: Record, share: float) -> bool:
    return uniform(look, 0, 1) < share


@kernel
def _show(look: Record, material: Material, height: float) -> None:
    look.finishes[material.value].height = height


@kernel
def _paint(look: Record, material: Material, colour: Colour, kept: float) -> None:
    finish = look.finishes[material.value]
    finish.kept = kept
    for channel in range(3):
        finish.added[channel] = (1 - kept) * colour[channel]


@kernel
def _tinted(look: Record, level: float, tint: float) -> Colour:
    """No channel exceeds 232, which leaves room for the ground's stripes and grain."""
    low, high = level * (1 - tint), level * (1 + tint)
    red, green, blue = uniform(look, low, high), uniform(look, low, high), uniform(look, low, high)
    return min(red, 232.0), min(green, 232.0), min(blue, 232.0)


@kernel
def _pixel(colour: Colour) -> int:
    """With the five bits a channel that panels have, so that a floor matches its road."""
    return (int(colour[0]) | int(colour[1]) << 8 | int(colour[2]) << 16) & 0xF8F8F8


@kernel
def _lay(look: Record, layer: Record, pattern: int, fewest: float, most: float) -> None:
    angle, cells = uniform(look, 0, math.pi), uniform(look, fewest, most)
    layer.pattern, layer.cos, layer.sin = pattern, cells * math.cos(angle), cells * math.sin(angle)
