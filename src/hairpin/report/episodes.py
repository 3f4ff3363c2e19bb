"""The maps, the table and the playback of one run's episodes, as plain values."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.evaluation.metrics import METRICS
from hairpin.report.curves import significant
from hairpin.report.data import Clip, Evidence, StopLine
from hairpin.report.drawing import Frame, road_layers, speed_layers, spread_marks
from hairpin.report.failures import mishap, went_wrong, worst_failures
from hairpin.report.wording import metric_title, outcome_name
from hairpin.runs.records import EpisodeRecord
from hairpin.sharing import shareable_text
from hairpin.sim.sensors.drawing import SIGNAL_COLOURS

MOST_ROWS, _STEPS_A_MAP = 2000, 16_000
_COLUMNS = ("pace", "speed", "return", "steps")
_MOST_ACTIONS_TRACED, _STEPS_WITHOUT_MAP, _ROWS_PLAYED_WITHOUT_MAP = 4, 200, 48
_TRACK_FRAME_SECONDS, _NETWORK_FRAME_SECONDS = 0.1, 0.2


class Episodes:
    """A failure is listed, in the table and on its map, only together with its playback."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.drives = evidence, evidence.drives

        def interest(record: EpisodeRecord) -> tuple[bool, bool, float]:
            rank = record.episode_return if record.success is None else record.episode
            return record not in self.drives.clips, record not in self.drives.paths, rank

        self.failures = worst_failures(self.drives.played or evidence.records)
        others = sorted((x for x in evidence.records if not went_wrong(x)), key=interest)
        self.rows = {record: row for row, record in enumerate((self.failures + others)[:MOST_ROWS])}
        self.paths: dict[str, dict[EpisodeRecord, Floats]] = defaultdict(dict)
        for record in sorted(self.drives.paths, key=lambda x: self.rows.get(x, MOST_ROWS)):
            self.paths[record.fingerprint][record] = self.drives.paths[record]
        self.scenes = {scene.fingerprint: scene for scene in self.drives.scenes}
        self.frames = {
            key: Frame.around(self.scenes[key], list(paths.values()))
            for key, paths in self.paths.items()
        }
        fastest = [np.abs(path[:, 2]).max() for path in self.drives.paths.values()]
        self.top_speed = max(math.ceil(max(fastest, default=0)), 1)

    @property
    def unlisted_failures(self) -> int:
        return sum(map(went_wrong, self.evidence.records)) - len(self.failures)

    def maps(self) -> list[dict[str, Any]]:
        """List those with the most failures first."""
        return sorted(map(self._map, self.paths), key=lambda each: -each["failed"])

    def outcomes(self) -> dict[str, int]:
        """As in the table, where a vehicle's first infraction counts even if it drove on."""
        return dict(Counter(map(_outcome, self.evidence.records)).most_common())

    def table(self, replay_command: str | None) -> dict[str, Any]:
        records, drives = list(self.rows), self.drives
        readings = {name: [METRICS[name].read(record) for record in records] for name in _COLUMNS}
        columns: dict[str, Sequence[Any]] = {"Episode": [record.episode for record in records]}
        if any(record.agent for record in records):
            columns["Agent"] = [record.agent for record in records]
        columns["Outcome"] = [_outcome(record) for record in records]
        if any(record.scene for record in records):
            columns["Map"] = [shareable_text(record.scene) for record in records]
        for name, values in readings.items():
            if any(value is not None for value in values):
                title = {"steps": "Steps", "speed": "Speed (m/s)"}.get(name, metric_title(name))
                columns[title] = [x if x is None else _finite(round(x, 2)) for x in values]
        has_maps = any(record.scene for record in records)
        played = (
            len(self.failures) if has_maps else max(len(self.failures), _ROWS_PLAYED_WITHOUT_MAP)
        )
        clips = {self.rows[r]: self._clip(r, clip) for r, clip in drives.clips.items()}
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
        ranked, clips = list(paths), self.drives.clips
        marked = {x: event for x in ranked if x in clips and (event := mishap(x))}
        places = [frame.place(paths[record][event.step]) for record, event in marked.items()]
        unit, centres = spread_marks(places, frame)
        failures = [
            {
                "at": place,
                "centre": centre,
                "label": f"{_title(record)}: {_outcome(record)}",
                "row": self.rows[record],
            }
            for record, place, centre in zip(marked, places, centres, strict=True)
        ]
        steps_before = np.cumsum([0, *(len(record.actions) for record in ranked)])
        drawn = [paths[r] for r, n in zip(ranked, steps_before, strict=False) if n < _STEPS_A_MAP]
        played = [clips[x].bodies[:, 0, :2] for x in ranked if x in clips]
        here = [each for each in self.evidence.records if each.fingerprint == key]
        return {
            "key": key,
            "name": shareable_text(self.scenes[key].name),
            "is_track": self.scenes[key].is_track,
            "side": round(100 * frame.span),
            "scale_bar": frame.scale_bar,
            "roads": road_layers(self.scenes[key], frame, played),
            "speeds": speed_layers(drawn, frame, self.top_speed, self.drives.step_seconds),
            "failures": failures,
            "mark_unit": unit,
            "failed": sum(map(went_wrong, here)),
            "agents": len(here),
        }

    def _clip(self, record: EpisodeRecord, clip: Clip) -> dict[str, Any]:
        seconds, decisions = self.drives.step_seconds, len(clip.speeds)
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
            "goal": None if clip.goal is None else frame.place(clip.goal).tolist(),
            "frames": shown.tolist(),
            "bodies": [_body(each, frame) for each in bodies if not np.isnan(each).all()],
            "stops": [_stop_line(each, frame) for each in clip.stop_lines],
            "traces": _listed(traces),
        }


def _title(record: EpisodeRecord) -> str:
    return f"Episode {record.episode}" + f", agent {record.agent}" * bool(record.agent)


def _outcome(record: EpisodeRecord) -> str:
    event = mishap(record)
    return outcome_name(event.name if event else record.outcome)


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


def _stop_line(line: StopLine, frame: Frame) -> dict[str, Any]:
    changes = [0, *(np.flatnonzero(np.diff(line.signals)) + 1).tolist()]
    colours = [bytes(map(int, SIGNAL_COLOURS[line.signals[step]])).hex() for step in changes]
    return {"ends": frame.place(line.ends).tolist(), "from": changes, "colours": colours}


def _actions_only(record: EpisodeRecord) -> dict[str, Any]:
    end = event.step + 1 if (event := mishap(record)) else len(record.actions)
    steps = min(end, _STEPS_WITHOUT_MAP)
    first = end - steps
    return {"first": first, "steps": steps, "traces": _listed(_action_traces(record, first, steps))}


def _action_traces(record: EpisodeRecord, first: int, steps: int) -> dict[str, Floats]:
    actions = record.actions[first : first + steps].reshape(steps, -1).T.astype(float)
    names = ["Action"] if len(actions) == 1 else [f"Action {i}" for i in range(len(actions))]
    if record.scene and len(actions) == 2:
        names = ["Steering (left is up)", "Throttle"]
    return dict(zip(names[:_MOST_ACTIONS_TRACED], actions, strict=False))


def _listed(traces: Mapping[str, Floats]) -> list[dict[str, Any]]:
    return [{"title": title, "y": significant(y.round(3))} for title, y in traces.items()]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
