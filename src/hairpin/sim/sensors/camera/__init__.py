"""A pinhole RGB camera on the car."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats, Ints, Pixels
from hairpin.config.sim.sensors import CameraRandomisation, CameraSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.sim.jit import Record, Records, as_record, kernel
from hairpin.sim.map_tables import Table, rows_of
from hairpin.sim.race.task import Race
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.sensors.camera import drawing, optics, randomisation, rasterising, shading
from hairpin.sim.sensors.camera.scenery import CLUSTER, build_scenery
from hairpin.sim.step import Observation
from hairpin.sim.task import Task


class _Scratch(NamedTuple):
    """Each thread draws in its own copy of these arrays."""

    canvas: Ints
    straight: Ints  # the canvas before it is distorted
    queues: Records  # one
    clusters: Ints
    row: Ints
    hills: Floats
    sums: Ints
    styles: Records  # the plain one, and this episode's
    lenses: Records  # likewise


def make_sensor(task: Task, settings: SimSettings, policy_frames: bool) -> Sensor:
    return Camera(task, settings.camera, policy_frames)


class Camera(Sensor):
    def __init__(self, task: Task, settings: CameraSettings, policy_frames: bool = False) -> None:
        """With `policy_frames`, draw only `settings.view`, to the same values as a policy would."""
        self.task = task
        view = settings.view if policy_frames else settings.band(0, settings.height)
        if policy_frames and settings.draft:
            settings, view = settings.halve()
        self.spaces = {"camera": spaces.Box(0, 255, (view.rows, view.columns, 3), np.uint8)}
        scale, spread = task.scale, settings.randomise
        if not isinstance(task, Race):
            spread = spread.model_copy(update={"scenery": 0.0, "markings": 0.0})
        self.spread, self.styles = as_record(spread), randomisation.plain_styles(2)
        is_varied = spread != CameraRandomisation()
        build = partial(build_scenery, scale=scale, extras=is_varied)
        layer = task.map_tables.layer(build, CLUSTER, cell=48 * scale, reach=0)
        self.scenery = drawing.index_scenery(layer)
        self.most_clusters = np.diff(layer.starts).max()
        margin = randomisation.MOST_BLUR if spread.blur else 0  # rows that blur brings into view
        if spread.builds:  # distortion does that with the rows towards the middle
            bottom = view.top + view.rows * view.block_height
            margin = max(
                margin, view.top - settings.height // 2 + 1, settings.height // 2 + 1 - bottom
            )
        self.canvas_shape = view.rows * view.block_height + 2 * margin, settings.width
        self.summed_columns = view.columns * view.block_width
        half_view, centre_column = settings.field_of_view / 2, (settings.width - 1) / 2
        focal = settings.width / 2 / math.tan(half_view)
        self.bearings = np.arctan((centre_column - np.arange(self.canvas_shape[1])) / focal)
        self.lens = as_record(
            settings,
            focal=focal,
            zoom=1 / scale,
            block_height=view.block_height,
            block_width=view.block_width,
            centre_column=centre_column,
            centre_row=(settings.height - 1) / 2 - view.top + margin,
            margin=margin,
            is_varied=is_varied,
            cos_pitch=math.cos(settings.pitch),
            sin_pitch=math.sin(settings.pitch),
            cos_half_view=math.cos(half_view),
            sin_half_view=math.sin(half_view),
            largest_cluster=float(layer.rows["radius"].max(initial=0)),
        )

    def render(self) -> Pixels:
        """Return what every agent sees now, as RGB [agents, height, width, 3]."""
        wanted = np.ones((len(self.task.worlds), self.task.slots), bool)
        frames = np.zeros(wanted.shape + self.spaces["camera"].shape, np.uint8)
        self.observe(slice(None), wanted, {"camera": frames})
        return frames.reshape(-1, *frames.shape[2:])

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        frames, width = out["camera"], self.canvas_shape[1]
        scratch = _Scratch(
            canvas=rasterising.blank_pixels(*self.canvas_shape),
            straight=np.empty(self.canvas_shape, np.uint32),
            queues=np.zeros(1, rasterising.QUEUE),
            clusters=np.empty(self.most_clusters, np.uint32),
            row=np.empty(width, np.uint32),
            hills=np.empty(width, np.float32),
            sums=np.empty(4 * self.summed_columns, np.uint16),
            styles=self.styles.copy(),
            lenses=np.full(2, self.lens),
        )
        state = self.task.worlds[span], self.task.bodies[span], wanted
        scene = self.scenery, self.task.stop_lines, self.task.signal_states(span)
        flat = frames.reshape(*frames.shape[:2], -1)
        _render(*state, *scene, self.spread, self.bearings, scratch, flat)

    def picture(self, obs: Observation, length: float, width: float) -> Pixels:
        return obs["camera"].copy()


@kernel
def _render(
    worlds: Records,
    bodies: Records,
    wanted: Bools,
    scenery: drawing.Scenery,
    stops: Table,
    shown: Ints,
    spread: Record,
    bearings: Floats,
    scratch: _Scratch,
    frames: Pixels,
) -> None:
    pixels, style, lens = scratch.canvas, scratch.styles[1], scratch.lenses[1]
    shot = pixels[lens.margin : len(pixels) - lens.margin]
    for w in range(len(worlds)):
        for slot in range(wanted.shape[1]):
            if not wanted[w, slot]:
                continue
            if lens.is_varied:
                scratch.styles[1], scratch.lenses[1] = scratch.styles[0], scratch.lenses[0]
                randomisation.randomise_style(style, worlds[w].seed, spread)
                randomisation.randomise_mount(lens, style, spread)
            body, frame = bodies[w, slot], frames[w, slot]
            heading = body.heading + lens.yaw
            x = body.x + lens.mount_x * body.cos - lens.mount_y * body.sin
            y = body.y + lens.mount_x * body.sin + lens.mount_y * body.cos
            eye = x, y, math.cos(heading), math.sin(heading)
            pixels[:], air = 0, (style.air[0], style.air[1], style.air[2])
            canvas = rasterising.Canvas(pixels, scratch.queues[0], air)
            drawing.draw_scenery(
                canvas, lens, eye, scenery, worlds[w].scene, body.z, style, scratch.clusters
            )
            drawing.draw_stops(canvas, lens, eye, rows_of(stops, worlds[w].scene), shown[w], body.z)
            drawing.draw_bodies(canvas, lens, eye, bodies[w], slot)
            rasterising.flush(canvas, lens, eye)
            shading.trace_skyline(heading, bearings, scratch.hills)
            _shade_canvas(scratch, lens, eye, heading, style, worlds[w].tick)
            if len(frame) == 3 * shot.size:
                shading.write_pixels(shot.reshape(-1), frame)
            else:
                down, across = lens.block_height, lens.block_width
                shading.shrink(shot, down, across, scratch.sums, scratch.row, frame)


@kernel
def _shade_canvas(
    scratch: _Scratch, lens: Record, eye: rasterising.Eye, heading: float, style: Record, tick: int
) -> None:
    """Turn what was drawn into colours."""
    canvas, drawn = scratch.canvas, scratch.row
    for row in range(len(canvas)):
        pixels = canvas[row]
        for column in range(len(pixels) if lens.is_varied else 0):
            drawn[column] = pixels[column]
        shading.shade_row(pixels, row, lens, eye, scratch.hills, style)
        if lens.is_varied:
            shading.apply_effects(pixels, drawn, row, lens, eye, heading, style)
    if style.bulge:
        straight, pixels = scratch.straight.reshape(-1), canvas.reshape(-1)
        for index in range(len(pixels)):
            straight[index] = pixels[index]
        optics.distort(canvas, scratch.straight, drawn, lens, style.bulge)
    if style.nose_height:
        optics.cover_with_car(canvas, lens, style)
    if style.blur_down:
        shading.blur(canvas, drawn, style.blur_down, style.blur_across)
    if style.has_flaws:
        optics.expose(canvas, lens, style, tick)
