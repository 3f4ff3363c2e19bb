"""The maps, the table and the playback of one run's episodes, as plain values."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.evaluation.metrics import METRICS
from hairpin.evaluation.records import EpisodeRecord
from hairpin.report.page.curves import significant
from hairpin.report.page.data import Clip, Evidence
from hairpin.report.page.drawing import Frame, road_layers, speed_layers
from hairpin.report.page.drives import MOST_CLIPS, mishap
from hairpin.report.page.wording import metric_title, outcome_name

MOST_ROWS, _STEPS_A_MAP = 2000, 16_000
_COLUMNS = ("pace", "speed", "return", "steps")
_MOST_ACTIONS_TRACED, _STEPS_WITHOUT_MAP, _FRAME_SECONDS = 4, 200, 0.1


class Episodes:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.drives = evidence, evidence.drives

        def interest(record: EpisodeRecord) -> tuple[bool, bool, bool, float]:
            rank = record.episode_return if record.success is None else record.episode
            clips, paths = self.drives.clips, self.drives.paths
            return not _went_wrong(record), record not in clips, record not in paths, rank

        ordered = sorted(evidence.records, key=interest)
        drawn = [record for record in ordered[MOST_ROWS:] if record in self.drives.paths]
        self.rows = {record: row for row, record in enumerate(ordered[:MOST_ROWS] + drawn)}
        self.paths: dict[str, dict[EpisodeRecord, Floats]] = defaultdict(dict)
        for record, path in self.drives.paths.items():
            self.paths[record.fingerprint][record] = path
        self.scenes = {scene.fingerprint: scene for scene in self.drives.scenes}
        self.frames = {
            key: Frame.around(self.scenes[key], list(paths.values()))
            for key, paths in self.paths.items()
        }
        fastest = [np.abs(path[:, 2]).max() for path in self.drives.paths.values()]
        self.top_speed = max(math.ceil(max(fastest, default=0)), 1)

    def maps(self) -> list[dict[str, Any]]:
        return [self._map(key) for key in self.paths]

    def outcomes(self) -> dict[str, int]:
        """As in the table, where a vehicle's first infraction counts even if it drove on."""
        return dict(Counter(map(_outcome, self.evidence.records)).most_common())

    def table(self) -> dict[str, Any]:
        records, drives = list(self.rows), self.drives
        readings = {name: [METRICS[name].read(record) for record in records] for name in _COLUMNS}
        columns: dict[str, Sequence[Any]] = {"Episode": [record.episode for record in records]}
        if any(record.agent for record in records):
            columns["Agent"] = [record.agent for record in records]
        columns["Outcome"] = [_outcome(record) for record in records]
        if any(record.scene for record in records):
            columns["Map"] = [record.scene for record in records]
        for name, values in readings.items():
            if any(value is not None for value in values):
                title = {"steps": "Steps", "speed": "Speed (m/s)"}.get(name, metric_title(name))
                columns[title] = [x if x is None else _finite(round(x, 2)) for x in values]
        clips = {self.rows[r]: self._clip(r, clip) for r, clip in drives.clips.items()}
        if not any(record.scene for record in records):
            clips = {row: _actions_only(record) for row, record in enumerate(records[:MOST_CLIPS])}
        return {
            "columns": list(columns),
            "rows": list(zip(*columns.values(), strict=True)),
            "failed": [row for record, row in self.rows.items() if _went_wrong(record)],
            "clips": clips,
            "replay": self.evidence.replay_command,
        }

    def _map(self, key: str) -> dict[str, Any]:
        frame, paths = self.frames[key], self.paths[key]
        ranked = sorted(paths, key=self.rows.__getitem__)
        failures = [
            {
                "at": frame.place(paths[record][event.step]),
                "label": f"Episode {record.episode}: {_outcome(record)}",
                "row": self.rows[record],
            }
            for record in reversed(ranked)  # those with playback lie on top
            if (event := mishap(record))
        ]
        steps_before = np.cumsum([0, *(len(record.actions) for record in ranked)])
        drawn = [paths[r] for r, n in zip(ranked, steps_before, strict=False) if n < _STEPS_A_MAP]
        here = [each for each in self.evidence.records if each.fingerprint == key]
        return {
            "key": key,
            "name": self.scenes[key].name,
            "is_track": self.scenes[key].is_track,
            "side": round(100 * frame.span),
            "scale_bar": frame.scale_bar,
            "roads": road_layers(self.scenes[key], frame),
            "speeds": speed_layers(drawn, frame, self.top_speed, self.drives.step_seconds),
            "failures": failures,
            "failed": sum(map(_went_wrong, here)),
            "agents": len(here),
        }

    def _clip(self, record: EpisodeRecord, clip: Clip) -> dict[str, Any]:
        seconds, decisions = self.drives.step_seconds, len(clip.speeds)
        stride = max(round(_FRAME_SECONDS / seconds), 1)
        shown = np.union1d(np.arange(0, decisions, stride), [decisions])
        frame = self.frames[record.fingerprint]
        traces = {} if clip.values is None else {"Value": clip.values}
        traces |= _action_traces(record, clip.first_step, decisions) | {"Speed (m/s)": clip.speeds}
        return {
            "map": record.fingerprint,
            "first": clip.first_step,
            "steps": decisions,
            "stepSeconds": seconds,
            "goal": None if clip.goal is None else frame.place(clip.goal).tolist(),
            "frames": shown.tolist(),
            "bodies": [_body(each, frame) for each in clip.bodies[shown].swapaxes(0, 1)],
            "traces": _listed(traces),
        }


def _went_wrong(record: EpisodeRecord) -> bool:
    return record.success is False or mishap(record) is not None


def _outcome(record: EpisodeRecord) -> str:
    event = mishap(record)
    return outcome_name(event.name if event else record.outcome)


def _body(frames: Floats, frame: Frame) -> dict[str, Any]:
    """Poses are centimetres and clockwise degrees, or None while it is absent."""
    present = ~np.isnan(frames[:, 0])
    known = np.nan_to_num(frames)
    poses = np.column_stack([frame.place(known), np.rint(-np.degrees(known[:, 2])).astype(int)])
    length, width, kind = known[present.argmax(), 3:]
    return {
        "size": [round(100 * length), round(100 * width)],
        "kind": int(kind),
        "poses": [
            pose if seen else None for pose, seen in zip(poses.tolist(), present, strict=True)
        ],
    }


def _actions_only(record: EpisodeRecord) -> dict[str, Any]:
    steps = min(len(record.actions), _STEPS_WITHOUT_MAP)
    first = len(record.actions) - steps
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
