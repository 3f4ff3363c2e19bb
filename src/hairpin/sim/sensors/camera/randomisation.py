"""Domain randomisation: an episode's visual style follows from its seed, and needs no state."""

import math
from enum import IntEnum

import numpy as np
from scipy.ndimage import gaussian_filter

from hairpin.arrays import Floats
from hairpin.sim.jit import Record, Records, kernel, record_type
from hairpin.sim.state import integer, mix, uniform

Colour = tuple[float, float, float]
HAZE: Colour = (200.0, 216.0, 230.0)
MOST_BLUR = 2  # passes down the frame, each of which reaches one row further

SIDE = 128
GRIT, BLOTCHES, TILES, PLANKS, DAPPLES, BARS, LAMPS = range(7)


class Material(IntEnum):
    FIXED = 0
    ASPHALT = 1
    WHITE_LINE = 2
    YELLOW_LINE = 3
    KERB = 4
    BARRIER = 5
    TREE = 6
    # These show only in some random styles.
    WIDE_EDGE = 7
    SOLID_CENTRE = 8
    DOTTED_CENTRE = 9
    SHOULDER = 10
    FENCE = 11
    MARKER_CONE = 12
    CLUTTER = 13
    EDGE_CONE = 14
    WALL = 15
    PERSON = 16
    DECAL = 17
    BOLD_EDGE = 18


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
STYLE = record_type(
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
    backdrop=_LAYER,  # with cells a radian
    backdrop_depth="f4",
    lamps="f4",  # these two are levels that are added
    gloss="f4",
    gain=("f4", (3,)),
    veil="f4",
    blur_down="i4",
    blur_across="i4",
    # The camera's own flaws.
    bulge="f4",  # the share by which the middle of the frame is drawn smaller, to be enlarged
    nose="u4",
    nose_width="f4",  # these two are shares of the frame
    nose_height="f4",
    has_flaws="?",
    vignette=("f4", (3,)),  # shares that are lost in the corners
    glare="f4",  # levels, at a place from -1 to 1, and within a share of the way to a corner
    glare_x="f4",
    glare_y="f4",
    glare_radius="f4",
    noise="f4",  # these two are the most levels
    blockiness="f4",
)
_STYLE_STREAM = np.uint64(0xD1B54A32D192ED03)  # keeps styles unrelated to the episode's other draws


def plain_styles(count: int) -> Records:
    styles = np.zeros(count, STYLE)
    styles["finishes"]["kept"] = styles["skyline"] = styles["gain"] = 1
    styles["finishes"]["height"][:, : Material.WIDE_EDGE] = 1
    styles["ground"], styles["hills"] = 78 | 134 << 8 | 58 << 16, 134 | 164 << 8 | 176 << 16
    styles["stripes"], styles["air"], styles["zenith"] = 0x080808, HAZE, (72, 134, 218)
    return styles


@kernel
def randomise_style(style: Record, seed: np.uint64, spread: Record) -> None:
    """Change a plain style."""
    style.rng = mix(seed ^ _STYLE_STREAM)
    if _chance(style, spread.markings):
        _vary_markings(style)
    if _chance(style, spread.scenery):
        _vary_scenery(style)
    road_level = _vary_colours(style) if _chance(style, spread.colours) else 90.0
    if _chance(style, spread.textures):
        pattern = (GRIT, BLOTCHES, TILES, PLANKS)[integer(style, 4)]
        _sample_pattern(style, style.texture, pattern, 5.0, 16.0)
        style.road_texture = uniform(style, 0.03, 0.25)
        is_floor = style.stripes == 0 and _chance(style, 0.6)
        style.ground_texture = style.road_texture if is_floor else uniform(style, 0.05, 0.45)
    if _chance(style, spread.shadows):
        _sample_pattern(style, style.shade, DAPPLES if _chance(style, 0.7) else BARS, 1.2, 4.0)
        style.shade_depth = uniform(style, -0.6, -0.15) if _chance(style, 0.75) else 0.25
    if _chance(style, spread.light):
        exposure = uniform(style, 0.55, min(200 / road_level, 1.4))  # or the road would be white
        for channel in range(3):
            style.gain[channel] = exposure * uniform(style, 0.85, 1.15)
        style.veil = uniform(style, -10, 35)
    if _chance(style, spread.blur):
        style.blur_down = 1 + integer(style, MOST_BLUR)
        style.blur_across = style.blur_down + integer(style, 5)
    if _chance(style, spread.reflections):
        style.lamps, style.gloss = uniform(style, 80, 255), uniform(style, 30, 170)
    if _chance(style, spread.optics):
        _vary_optics(style)


@kernel
def randomise_mount(lens: Record, style: Record, spread: Record) -> None:
    """Move a nominal lens, going on with the style's random numbers."""
    reach = spread.mounting * lens.mount_z
    lens.mount_x += uniform(style, -reach, reach)
    lens.mount_y += uniform(style, -reach, reach)
    lens.mount_z += uniform(style, -reach, reach)
    lens.focal *= 1 + uniform(style, -spread.mounting, spread.mounting) / 2
    lens.yaw += uniform(style, -spread.aim, spread.aim)
    lens.pitch += uniform(style, -spread.aim, spread.aim)
    if _chance(style, spread.builds):
        _vary_build(lens, style)
    half_view = math.atan(lens.width / 2 / lens.focal)
    lens.cos_half_view, lens.sin_half_view = math.cos(half_view), math.sin(half_view)
    lens.cos_pitch, lens.sin_pitch = math.cos(lens.pitch), math.sin(lens.pitch)


@kernel
def _vary_build(lens: Record, style: Record) -> None:
    """Most builds look further down than Unity's car does, so the horizon mostly rises."""
    above_middle = lens.focal * math.tan(lens.pitch) + uniform(style, -0.08, 0.22) * lens.height
    lens.focal *= math.exp(uniform(style, math.log(0.8), math.log(1.9)))
    lens.pitch = math.atan(above_middle / lens.focal)
    lens.mount_z *= math.exp(uniform(style, math.log(0.6), math.log(2.0)))
    style.bulge = max(uniform(style, -0.1, 0.35), 0.0)
    lens.focal *= 1 - style.bulge
    if _chance(style, 0.25):
        style.nose = _pixel(_sample_colour(style, uniform(style, 10, 160), 0.8))
        style.nose_width, style.nose_height = uniform(style, 0.3, 1.2), uniform(style, 0.1, 0.3)


@kernel
def _vary_optics(style: Record) -> None:
    style.has_flaws, loss = True, uniform(style, 0.0, 0.5)
    for channel in range(3):
        style.vignette[channel] = loss + uniform(style, -0.12, 0.12)
    style.glare = uniform(style, 30, 150) * _chance(style, 0.3)
    style.glare_x, style.glare_y = uniform(style, -1, 1), uniform(style, -1, 0.6)
    style.glare_radius = uniform(style, 0.15, 0.8)
    style.noise, style.blockiness = uniform(style, 0, 16), uniform(style, 0, 5)


@kernel
def _vary_markings(style: Record) -> None:
    has_lines = _chance(style, 0.88)
    centre = uniform(style, 0, 1) if has_lines else 1.0  # the last quarter have none
    _show(style, Material.YELLOW_LINE, centre < 0.2)
    _show(style, Material.SOLID_CENTRE, 0.2 <= centre < 0.4)
    _show(style, Material.DOTTED_CENTRE, 0.4 <= centre < 0.75)
    _show(style, Material.WHITE_LINE, has_lines)
    _show(style, Material.WIDE_EDGE, has_lines and _chance(style, 0.6))
    _show(style, Material.BOLD_EDGE, has_lines and _chance(style, 0.3))
    _show(style, Material.KERB, has_lines and _chance(style, 0.15))
    _show(style, Material.EDGE_CONE, uniform(style, 0.6, 1.4) * _chance(style, 0.05))


@kernel
def _vary_scenery(style: Record) -> None:
    _show(style, Material.BARRIER, uniform(style, 0.5, 2.5) * _chance(style, 0.55))
    _show(style, Material.TREE, uniform(style, 0.6, 1.8) * _chance(style, 0.5))
    _show(style, Material.FENCE, uniform(style, 0.4, 1.5) * _chance(style, 0.25))
    _show(style, Material.CLUTTER, uniform(style, 0.4, 1.5) * _chance(style, 0.5))
    _show(style, Material.MARKER_CONE, uniform(style, 0.6, 1.3) * _chance(style, 0.4))
    _show(style, Material.SHOULDER, _chance(style, 0.25))
    _show(style, Material.PERSON, _chance(style, 0.4))
    _show(style, Material.DECAL, _chance(style, 0.3))
    is_indoors = _chance(style, 0.65)
    _show(style, Material.WALL, uniform(style, 0.3, 1.5) * (is_indoors and _chance(style, 0.4)))
    _sample_pattern(style, style.backdrop, (BLOTCHES, TILES, PLANKS)[integer(style, 3)], 80, 400)
    style.skyline = uniform(style, 2, 10) if is_indoors else uniform(style, 0.1, 2)
    style.backdrop_depth = uniform(style, 0.2, 0.9) * is_indoors


@kernel
def _vary_colours(style: Record) -> float:
    """Draw the colours at random, and return the road's brightness."""
    is_light = _chance(style, 0.3)  # with tape that is darker than the road
    level = uniform(style, 110, 215) if is_light else uniform(style, 20, 170)
    road = _sample_colour(style, level, 0.35 if _chance(style, 0.4) else 0.11)
    has_lines = style.finishes[Material.WHITE_LINE.value].height > 0
    beside = uniform(style, 25, 200) if has_lines else (level + uniform(style, 50, 140)) % 210
    ground = _sample_colour(style, beside, 0.7 if _chance(style, 0.4) else 0.25)
    if _chance(style, 0.45):  # a floor, where only tape or cones show the track
        ground, style.stripes = road, 0
        _show(style, Material.WIDE_EDGE if has_lines else Material.EDGE_CONE, 1.0)
    style.ground = _pixel(ground)
    _paint(style, Material.ASPHALT, road, 0.0)
    tape = uniform(style, 10, level - 70) if is_light else uniform(style, max(level + 60, 140), 248)
    edge = _sample_colour(style, tape, 0.04 if _chance(style, 0.7) else 0.8)
    bright = max(tape, 180.0)
    centre = bright, bright * uniform(style, 0.65, 1.0), bright * uniform(style, 0.05, 0.5)
    if _chance(style, 0.6 if is_light else 0.25):
        centre = edge if _chance(style, 0.5) else _sample_colour(style, tape, 0.8)
    if _chance(style, 0.6):
        cone = _sample_colour(style, (level + uniform(style, 70, 150)) % 230, 0.9)
        _paint(style, Material.EDGE_CONE, cone, 0.0)
    for line in (Material.WHITE_LINE, Material.WIDE_EDGE, Material.BOLD_EDGE):
        _paint(style, line, edge, 0.0)
    for middle in (Material.YELLOW_LINE, Material.SOLID_CENTRE, Material.DOTTED_CENTRE):
        _paint(style, middle, centre, 0.0)
    for thing in (
        Material.BARRIER,
        Material.TREE,
        Material.SHOULDER,
        Material.CLUTTER,
        Material.WALL,
    ):
        colour = _sample_colour(style, uniform(style, 15, 200), 0.4)
        _paint(style, thing, colour, uniform(style, 0, 1) ** 2)
    air = _sample_colour(style, uniform(style, 60, 230), 0.1)
    zenith = _sample_colour(style, 130, 0.6)
    for channel in range(3):
        style.air[channel], style.zenith[channel] = air[channel], zenith[channel]
    style.hills = _pixel(_sample_colour(style, uniform(style, 20, 200), 0.25))
    return level


@kernel
def _chance(style: Record, share: float) -> bool:
    return uniform(style, 0, 1) < share


@kernel
def _show(style: Record, material: Material, height: float) -> None:
    style.finishes[material.value].height = height


@kernel
def _paint(style: Record, material: Material, colour: Colour, kept: float) -> None:
    finish = style.finishes[material.value]
    finish.kept = kept
    for channel in range(3):
        finish.added[channel] = (1 - kept) * colour[channel]


@kernel
def _sample_colour(style: Record, level: float, tint: float) -> Colour:
    """Draw a colour with no channel over 232, which leaves room for stripes and grain."""
    low, high = level * (1 - tint), level * (1 + tint)
    red = uniform(style, low, high)
    green = uniform(style, low, high)
    blue = uniform(style, low, high)
    return min(red, 232.0), min(green, 232.0), min(blue, 232.0)


@kernel
def _pixel(colour: Colour) -> int:
    """Pack a colour with the five bits a channel of panels, so that a floor matches its road."""
    return (int(colour[0]) | int(colour[1]) << 8 | int(colour[2]) << 16) & 0xF8F8F8


@kernel
def _sample_pattern(style: Record, layer: Record, pattern: int, fewest: float, most: float) -> None:
    angle, cells = uniform(style, 0, math.pi), uniform(style, fewest, most)
    layer.pattern, layer.cos, layer.sin = pattern, cells * math.cos(angle), cells * math.sin(angle)


def _patterns() -> Floats:
    """Make seamless patterns [7 * SIDE * SIDE]: textures from -1 to 1, and the rest from 0 to 1."""
    rng = np.random.default_rng(0)

    def noise(across: float, along: float) -> Floats:
        values = gaussian_filter(rng.standard_normal((SIDE, SIDE)), (across, along), mode="wrap")
        return np.asarray(values / (2 * values.std()))

    def blocks(across: int, along: int) -> Floats:
        """Make blocks that each have their own shade, and a dark joint on two sides."""
        shades = rng.uniform(-0.6, 0.6, (SIDE // across, SIDE // along))
        values = np.kron(shades, np.ones((across, along))) + 0.3 * noise(0.6, along / 16)
        values[::across] = values[:, ::along] = -1
        return values

    bars = np.sin(np.arange(SIDE) * 10 * np.pi / SIDE)[:, None] + noise(12, 12)
    textures = 0.8 * noise(0.6, 0.6), noise(6, 6) + 0.3 * noise(1, 1), blocks(32, 32), blocks(8, 64)
    shadows = 8 * (noise(7, 7) + 0.4 * noise(1.5, 1.5) - 0.15), 4 * (bars - 0.6)
    lamps = 2 * (noise(2, 2) - 0.55)
    stacked = np.concatenate([np.clip(textures, -1, 1), np.clip([*shadows, lamps], 0, 1)])
    return np.asarray(stacked.ravel(), np.float32)


PATTERNS = _patterns()
