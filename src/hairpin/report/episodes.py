"""One run's episodes as the page shows them: a table, maps in SVG, and clips for the player."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Array, Floats, Ints
from hairpin.evaluation.metrics import METRICS
from hairpin.maps.geometry import simplify
from hairpin.maps.polylines import simplify_lines
from hairpin.maps.scene import Scene
from hairpin.render.map_layers import STOP_LINE_COLOURS, map_layers, scale_bar_length
from hairpin.report.curves import significant
from hairpin.report.playback import Clip, Playback, find_failure, has_failed, worst_failures
from hairpin.report.wording import metric_title, outcome_name
from hairpin.runs.records import EpisodeRecord
from hairpin.sharing import redact_text

MOST_ROWS, _STEPS_A_MAP = 2000, 16_000
_COLUMNS = ("pace", "speed", "return", "steps")
_MOST_ACTIONS_TRACED, _STEPS_WITHOUT_MAP, _ROWS_PLAYED_WITHOUT_MAP = 4, 200, 48
_TRACK_FRAME_SECONDS, _NETWORK_FRAME_SECONDS = 0.1, 0.2
SHADES = 8
_TOLERANCE = 0.08  # metres: little enough to show a car touching an edge
_PLAYBACK_REACH, _SHORTEST_JUMP = 60.0, 3.0  # metres
_MARK_SPACING, _FEWEST_UNITS = 24, 270  # from mark to mark, and across a map, in a mark's units


class Frame(NamedTuple):
    """A frame is a square view of a map, in whole centimetres with y pointing down the page."""

    centre: Floats
    span: float  # metres

    @classmethod
    def around(cls, scene: Scene, paths: Sequence[Floats]) -> "Frame":
        """Frame all of a circuit, or the part of a road network that was driven."""
        parts = [path[:, :2] for path in paths]
        points = np.vstack(parts + ([scene.lanes[0].centre] if scene.is_track else []))
        low, high = points.min(axis=0), points.max(axis=0)
        return cls((low + high) / 2, max(1.2 * (high - low).max(), 2 if scene.is_track else 60))

    def place(self, points: Floats) -> Ints:
        placed: Ints = np.rint((points[..., :2] - self.centre) * (100, -100)).astype(int)
        return placed

    def path(self, lines: Iterable[Floats]) -> str:
        """Return SVG path data for the lines near the view, with only the points they need."""
        low, high = self.centre - (self.span / 2 + 60), self.centre + (self.span / 2 + 60)
        near = [x for x in lines if (x.min(axis=0) < high).all() and (x.max(axis=0) > low).all()]
        corners = simplify_lines(near, min(_TOLERANCE, self.span / 1500))
        return "".join(_path_data(self.place(x[k])) for x, k in zip(near, corners, strict=True))


class Episodes:
    """Builds the table and the maps, which list a failure only together with its playback."""

    def __init__(self, records: Sequence[EpisodeRecord], playback: Playback) -> None:
        self.records, self.playback = records, playback

        def interest(record: EpisodeRecord) -> tuple[bool, bool, float]:
            rank = record.episode_return if record.success is None else record.episode
            return record not in playback.clips, record not in playback.paths, rank

        self.failures = worst_failures(playback.wanted or records)
        others = sorted((x for x in records if not has_failed(x)), key=interest)
        self.rows = {record: row for row, record in enumerate((self.failures + others)[:MOST_ROWS])}
        self.paths: dict[str, dict[EpisodeRecord, Floats]] = defaultdict(dict)
        for record in sorted(playback.paths, key=lambda x: self.rows.get(x, MOST_ROWS)):
            self.paths[record.fingerprint][record] = playback.paths[record]
        self.scenes = {scene.fingerprint: scene for scene in playback.scenes}
        self.frames = {
            key: Frame.around(self.scenes[key], list(paths.values()))
            for key, paths in self.paths.items()
        }
        fastest = [np.abs(path[:, 2]).max() for path in playback.paths.values()]
        self.top_speed = max(math.ceil(max(fastest, default=0)), 1)
        self.unlisted_failures = sum(map(has_failed, records)) - len(self.failures)

    def maps(self) -> list[dict[str, Any]]:
        """Describe the maps, those with the most failures first."""
        return sorted(map(self._map, self.paths), key=lambda each: -each["failed"])

    def outcomes(self) -> dict[str, int]:
        """Count outcomes as the table shows them: a first infraction counts even if it drove on."""
        return dict(Counter(map(_outcome, self.records)).most_common())

    def table(self, replay_command: str | None) -> dict[str, Any]:
        records, playback = list(self.rows), self.playback
        readings = {name: [METRICS[name].read(record) for record in records] for name in _COLUMNS}
        columns: dict[str, Sequence[Any]] = {"Episode": [record.episode for record in records]}
        if any(record.agent for record in records):
            columns["Agent"] = [record.agent for record in records]
        columns["Outcome"] = [outcome_name(_outcome(record)) for record in records]
        if has_maps := any(record.scene for record in records):
            columns["Map"] = [redact_text(record.scene) for record in records]
        for name, values in readings.items():
            if any(value is not None for value in values):
                title = {"steps": "Steps", "speed": "Speed (m/s)"}.get(name, metric_title(name))
                columns[title] = list(map(_table_number, values))
        played = max(len(self.failures), 0 if has_maps else _ROWS_PLAYED_WITHOUT_MAP)
        clips = {self.rows[r]: self._clip(r, clip) for r, clip in playback.clips.items()}
        for row, record in enumerate(records[:played]):
            clips[row] = clips.get(row) or _actions_only(record)
        return {
            "columns": list(columns),
            "rows": list(zip(*columns.values(), strict=True)),
            "failed": list(range(len(self.failures))),
            "clips": clips,
            "replay": replay_command,
        }

    def _map(self, key: str) -> dict[str, Any]:
        frame, paths = self.frames[key], self.paths[key]
        ranked, clips = list(paths), self.playback.clips
        marked = {x: event for x in ranked if x in clips and (event := find_failure(x))}
        places = [frame.place(paths[record][event.step]) for record, event in marked.items()]
        unit, centres = spread_marks(places, frame)
        failures = [
            {"at": place, "centre": centre, "label": _label(record), "row": self.rows[record]}
            for record, place, centre in zip(marked, places, centres, strict=True)
        ]
        steps_before = np.cumsum([0, *(len(record.actions) for record in ranked)])
        drawn = [paths[r] for r, n in zip(ranked, steps_before, strict=False) if n < _STEPS_A_MAP]
        played = [clips[x].bodies[:, 0, :2] for x in ranked if x in clips]
        here = [each for each in self.records if each.fingerprint == key]
        return {
            "key": key,
            "name": redact_text(self.scenes[key].name),
            "is_track": self.scenes[key].is_track,
            "side": round(100 * frame.span),
            "scale_bar": scale_bar_length(frame.span / 4),
            "roads": road_layers(self.scenes[key], frame, played),
            "speeds": speed_layers(drawn, frame, self.top_speed, self.playback.step_seconds),
            "failures": failures,
            "mark_unit": unit,
            "failed": sum(map(has_failed, here)),
            "agents": len(here),
        }

    def _clip(self, record: EpisodeRecord, clip: Clip) -> dict[str, Any]:
        seconds, decisions = self.playback.step_seconds, len(clip.speeds)
        is_track = self.scenes[record.fingerprint].is_track
        frame_seconds = _TRACK_FRAME_SECONDS if is_track else _NETWORK_FRAME_SECONDS
        stride = max(round(frame_seconds / seconds), 1)
        shown = np.union1d(np.arange(0, decisions, stride), [decisions])
        frame = self.frames[record.fingerprint]
        bodies = clip.bodies[shown].swapaxes(0, 1)
        traces = {} if clip.values is None else {"Value": clip.values}
        traces |= _action_traces(record, clip.first_step, decisions) | {"Speed (m/s)": clip.speeds}
        return {
            "map": record.fingerprint,
            "first": clip.first_step,
            "steps": decisions,
            "stepSeconds": seconds,
            "goal": None if clip.goal is None else frame.place(clip.goal.position).tolist(),
            "frames": shown.tolist(),
            "bodies": [_body(each, frame) for each in bodies if not np.isnan(each).all()],
            "stops": [_stop_line(*each, frame) for each in clip.stop_lines],
            "traces": _describe_traces(traces),
        }


def _label(record: EpisodeRecord) -> str:
    agent = f", agent {record.agent}" * bool(record.agent)
    return f"Episode {record.episode}{agent}: {outcome_name(_outcome(record))}"


def _outcome(record: EpisodeRecord) -> str:
    event = find_failure(record)
    return event.name if event else record.outcome


def _body(frames: Floats, frame: Frame) -> dict[str, Any]:
    """Describe a body that is `seen` in some frames, and `moves` from each of those to the next.

    A move is x and y in centimetres and clockwise degrees. The first is from 0, and a standstill
    at the end is left out. Each pair in `seen` is a first frame and the one after the last.
    """
    present = ~np.isnan(frames[:, 0])
    known = frames[present]
    poses = np.column_stack([frame.place(known), np.rint(-np.degrees(known[:, 2])).astype(int)])
    length, width, kind = frames[present.argmax(), 3:]
    return {
        "size": [round(100 * length), round(100 * width)],
        "kind": int(kind),
        "seen": np.flatnonzero(np.diff(np.r_[False, present, False])).reshape(-1, 2).tolist(),
        "moves": np.trim_zeros(np.diff(poses, axis=0, prepend=0).ravel(), "b").tolist(),
    }


def _stop_line(ends: Floats, states: Ints, frame: Frame) -> dict[str, Any]:
    changes = [0, *(np.flatnonzero(np.diff(states)) + 1).tolist()]
    colours = [STOP_LINE_COLOURS[states[step]] for step in changes]
    return {"ends": frame.place(ends).tolist(), "from": changes, "colours": colours}


def _actions_only(record: EpisodeRecord) -> dict[str, Any]:
    end = event.step + 1 if (event := find_failure(record)) else len(record.actions)
    steps = min(end, _STEPS_WITHOUT_MAP)
    first = end - steps
    return {
        "first": first,
        "steps": steps,
        "traces": _describe_traces(_action_traces(record, first, steps)),
    }


def _action_traces(record: EpisodeRecord, first: int, steps: int) -> dict[str, Floats]:
    actions = record.actions[first : first + steps].reshape(steps, -1).T.astype(float)
    names = ["Action"] if len(actions) == 1 else [f"Action {i}" for i in range(len(actions))]
    if record.scene and len(actions) == 2:
        names = ["Steering (left is up)", "Throttle"]
    return dict(zip(names[:_MOST_ACTIONS_TRACED], actions, strict=False))


def _describe_traces(traces: Mapping[str, Floats]) -> list[dict[str, Any]]:
    return [{"title": title, "y": significant(y.round(3))} for title, y in traces.items()]


def _table_number(value: float | None) -> float | None:
    return round(value, 2) if value is not None and math.isfinite(value) else None


def road_layers(scene: Scene, frame: Frame, played: Sequence[Floats]) -> dict[str, str]:
    """Return a map's path data by CSS class, lowest first.

    Paint shows only in playback, so it is left out far from the `played` paths [n, 2].
    """
    boxes = [(x.min(axis=0) - _PLAYBACK_REACH, x.max(axis=0) + _PLAYBACK_REACH) for x in played]

    def is_near(line: Floats) -> bool:
        low, high = line.min(axis=0), line.max(axis=0)
        return any((low < top).all() and (high > bottom).all() for bottom, top in boxes)

    paths: dict[str, str] = defaultdict(str)
    for layer in map_layers(scene):
        is_paint = layer.name.startswith("paint")
        paths[layer.name] += frame.path(filter(is_near, layer.lines) if is_paint else layer.lines)
    return {name: data for name, data in paths.items() if data}


def speed_layers(
    paths: Iterable[Floats], frame: Frame, top_speed: float, step_seconds: float
) -> dict[int, str]:
    """Cut paths [n, 3] of x, y and speed into `SHADES` equal bands of speed, as path data."""
    bands = defaultdict(list)
    for path in (part for whole in paths for part in _split_at_respawns(whole, step_seconds)):
        shades = np.minimum(np.abs(path[:-1, 2]) / top_speed * SHADES, SHADES - 1).astype(int)
        changes = np.flatnonzero(np.diff(shades)) + 1
        corners = np.union1d(simplify(path[:, :2], frame.span / 800), changes)
        points, bounds = frame.place(path[corners]), np.searchsorted(corners, changes).tolist()
        for start, end in zip([0, *bounds], [*bounds, len(corners) - 1], strict=True):
            bands[int(shades[corners[start]])].append(_path_data(points[start : end + 1]))
    return {shade: "".join(parts) for shade, parts in sorted(bands.items(), reverse=True)}


def spread_marks(places: Sequence[Ints], frame: Frame) -> tuple[float, list[Ints]]:
    """Move marks apart until none covers another, so that each can be chosen.

    Returns the unit in which a mark is drawn, and the free point nearest to each of `places`,
    all in centimetres. Marks shrink where there are too many for the view.
    """
    units = max(_FEWEST_UNITS, 2.5 * _MARK_SPACING * math.sqrt(len(places)))
    unit = 100 * frame.span / units
    reach = (units - _MARK_SPACING) / 2
    steps = np.arange(-reach, reach, _MARK_SPACING / 4) * unit
    free = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    centres: list[Array] = []
    for place in places:
        is_clear = all(math.dist(place, each) >= _MARK_SPACING * unit for each in centres)
        centre = place if is_clear else free[np.linalg.norm(free - place, axis=1).argmin()]
        free = free[np.linalg.norm(free - centre, axis=1) >= _MARK_SPACING * unit]
        centres.append(centre)
    return unit, [np.rint(each).astype(int) for each in centres]


def _split_at_respawns(path: Floats, step_seconds: float) -> list[Floats]:
    """Cut where a vehicle was put back on the road elsewhere, which no speed explains."""
    moved = np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1)
    jumps = np.flatnonzero(moved > 2 * np.abs(path[:-1, 2]) * step_seconds + _SHORTEST_JUMP)
    return [part for part in np.split(path, jumps + 1) if len(part) > 1]


def _path_data(points: Ints) -> str:
    moves = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
    return f"M{points[0, 0]} {points[0, 1]}l{moves}"
