"""A pinhole RGB camera on the car."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Bools, Floats, Ints, Pixels
from hairpin.config.sim.sensors import CameraSettings, LookVariety
from hairpin.sim.jit import Record, Records, as_record, kernel
from hairpin.sim.map_tables import Layer, Table, rows_of
from hairpin.sim.race.task import Race, scale_of
from hairpin.sim.sensors.drawing import Eye, draw_bodies, draw_scenery, draw_stops
from hairpin.sim.sensors.lights import Lights
from hairpin.sim.sensors.looks import MOST_BLUR, plain_looks, remount, vary_look
from hairpin.sim.sensors.raster import blank_canvas
from hairpin.sim.sensors.scenery import CLUSTER, scenery
from hairpin.sim.sensors.shading import shade_row, shrink, store, trace_skyline
from hairpin.sim.sensors.weathering import blur, weather_row
from hairpin.sim.step import Observation
from hairpin.sim.task import Task


class _Scratch(NamedTuple):
    """Room for one thread to draw in."""

    canvas: Ints
    row: Ints
    hills: Floats
    sums: Ints
    looks: Records  # the plain one, and this episode's
    lenses: Records  # likewise


class Camera:
    def __init__(self, task: Task, settings: CameraSettings, policy_frames: bool = False) -> None:
        """With `policy_frames` it draws only `settings.view`, to the same values as a policy."""
        self.task, self.lights = task, Lights(task)
        view = settings.view if policy_frames else settings.band(0, settings.height)
        self.spaces: Mapping[str, spaces.Box] = {
            "camera": spaces.Box(0, 255, (view.rows, view.columns, 3), np.uint8)
        }
        scale, variety = scale_of(task), settings.randomise
        if not isinstance(task, Race):
            variety = variety.model_copy(update={"scenery": 0.0, "markings": 0.0})
        self.variety, self.looks = as_record(variety), plain_looks(2)
        is_varied = variety != LookVariety()
        build = partial(scenery, scale=scale, extras=is_varied)
        self.scenery = task.map_tables.layer(build, CLUSTER, cell=48 * scale, reach=0)
        margin = MOST_BLUR if variety.blur else 0  # rows that blur brings into the frame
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
            largest_cluster=float(self.scenery.rows["radius"].max(initial=0)),
        )

    def photograph(self) -> Pixels:
        """[agents, height, width, 3] what every agent sees now."""
        wanted = np.ones((len(self.task.worlds), self.task.slots), bool)
        frames = np.zeros(wanted.shape + self.spaces["camera"].shape, np.uint8)
        self.observe(slice(None), wanted, {"camera": frames})
        return frames.reshape(-1, *frames.shape[2:])

    def observe(self, span: slice, wanted: Bools, out: Observation) -> None:
        frames, width = out["camera"], self.canvas_shape[1]
        scratch = _Scratch(
            canvas=blank_canvas(*self.canvas_shape),
            row=np.empty(width, np.uint32),
            hills=np.empty(width, np.float32),
            sums=np.empty(4 * self.summed_columns, np.uint16),
            looks=self.looks.copy(),
            lenses=np.full(2, self.lens),
        )
        _render(
            self.task.worlds[span],
            self.task.bodies[span],
            wanted,
            self.scenery,
            self.lights.stops,
            self.lights.shown(span),
            self.variety,
            self.bearings,
            scratch,
            frames.reshape(*frames.shape[:2], -1),
        )


@kernel
def _render(
    worlds: Records,
    bodies: Records,
    wanted: Bools,
    layer: Layer,
    stops: Table,
    shown: Ints,
    variety: Record,
    bearings: Floats,
    scratch: _Scratch,
    frames: Pixels,
) -> None:
    canvas, look, lens = scratch.canvas, scratch.looks[1], scratch.lenses[1]
    shot = canvas[lens.margin : len(canvas) - lens.margin]
    for w in range(len(worlds)):
        for slot in range(wanted.shape[1]):
            if not wanted[w, slot]:
                continue
            if lens.is_varied:
                scratch.looks[1], scratch.lenses[1] = scratch.looks[0], scratch.lenses[0]
                vary_look(look, worlds[w].seed, variety)
                remount(lens, look, variety)
            body, frame = bodies[w, slot], frames[w, slot]
            heading = body.heading + lens.yaw
            x = body.x + lens.mount_x * body.cos - lens.mount_y * body.sin
            y = body.y + lens.mount_x * body.sin + lens.mount_y * body.cos
            eye = x, y, math.cos(heading), math.sin(heading)
            canvas[:] = 0
            draw_scenery(canvas, lens, eye, layer, worlds[w].scene, body.z, look)
            draw_stops(canvas, lens, eye, rows_of(stops, worlds[w].scene), shown[w], body.z)
            draw_bodies(canvas, lens, eye, bodies[w], slot)
            trace_skyline(heading, bearings, scratch.hills)
            _develop(scratch, lens, eye, heading, look)
            if len(frame) == 3 * shot.size:
                store(shot.reshape(-1), frame)
            else:
                shrink(shot, lens.block_height, lens.block_width, scratch.sums, frame)


@kernel
def _develop(scratch: _Scratch, lens: Record, eye: Eye, heading: float, look: Record) -> None:
    """Turn what was drawn into colours."""
    canvas, drawn = scratch.canvas, scratch.row
    for row in range(len(canvas)):
        pixels = canvas[row]
        for column in range(len(pixels) if lens.is_varied else 0):
            drawn[column] = pixels[column]
        shade_row(pixels, row, lens, eye, scratch.hills, look)
        if lens.is_varied:
            weather_row(pixels, drawn, row, lens, eye, heading, look)
    if look.blur_down:
        blur(canvas, drawn, look.blur_down, look.blur_across)
