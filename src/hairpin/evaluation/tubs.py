"""The suite `tub` sets a camera policy's controls against a human's, on recorded frames.

A record of the evaluation is one stretch of driving, and intervals count each as one draw.
"""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from scipy.ndimage import uniform_filter1d

from hairpin.arrays import Bools, Floats
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator, check_possible
from hairpin.evaluation.metrics.tubs import LEAST_THROTTLE, METRICS, SMOOTHED_FRAMES, sum_moments
from hairpin.evaluation.request import FLAG_KEYS, Request, keys_in
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import OnStep, stopwatch
from hairpin.evaluation.verdict import parse_rules
from hairpin.integrations.donkey.tubs import Recording, learnt_records, read_tubs, split_records
from hairpin.policy.base import Policy
from hairpin.policy.neural import HISTORY
from hairpin.runs.records import SCORED, EpisodeRecord
from hairpin.sharing import is_withheld

DATA = "evaluation.data"
# In frames. Errors are alike for a second or two, so a stretch is no shorter than that.
_SHORTEST_STRETCH, _LONGEST_STRETCH, _STRETCHES_WANTED = 40, 200, 16
_APPLIED = (DATA, "convention", "device", "threads", "workers", "video.seconds")
_OPEN_LOOP = (
    "Open loop: the policy saw the frames of a human's drive, and steered nothing. "
    "That does not show that it would recover from mistakes of its own."
)


@dataclass(frozen=True)
class Stretch:
    rows: slice
    """These records of the recording follow each other within one drive."""
    is_seen: bool
    """A policy of this evaluation was trained or chosen on them."""


@dataclass(frozen=True)
class TubEvaluation(Evaluation):
    """Its `training_maps` has the stretches that the policy has seen, if it has not seen all."""

    data: dict[str, Any] = field(default_factory=dict)
    """This counts the tubs' records, and lists all stretches with the worst first."""
    controls: Floats = field(default_factory=lambda: np.zeros((0, 2)), repr=False)
    """[records, 2] the policy's steering, positive to the left, and its throttle."""

    def summary(self) -> dict[str, Any]:
        return super().summary() | ({"data": self.data} if self.data else {})


@dataclass(frozen=True, kw_only=True)
class TubEvaluator(Evaluator):
    recording: Recording
    seen: Bools
    """[records] which of them any of the policies that are evaluated together has seen."""

    @classmethod
    def of(cls, request: Request, policy: Policy) -> Self:
        for key in keys_in(request.typed):
            if key not in _APPLIED:
                flag = {x: name for name, x in FLAG_KEYS.items()}.get(key, key)
                raise InputError(f"--{flag} would have no effect on a check against a tub.")
        if request.group.size > 1:
            raise InputError("A tub's frames are run in order, which workers cannot share.")
        _camera_of(policy)
        config = request.config_for(policy)
        paths = config.evaluation.data or config.imitate.data
        if not paths or any(map(is_withheld, paths)):
            raise InputError(f"Name the tubs to check {policy.name} on, with --data TUB.")
        recording = read_tubs(paths)
        nothing = np.zeros(len(recording.controls), bool)
        config = apply_overrides(config, {DATA: paths})
        evaluator = cls(request, policy, config, (), recording=recording, seen=nothing)
        return evaluator.without_maps_seen_by(policy)

    def without_maps_seen_by(self, policy: Policy) -> Self:
        try:
            learnt = _records_seen_by(policy)
        except InputError as error:
            gap = f"{policy.name} may have been trained on these records. {error}"
            return replace(self, gaps=(*self.gaps, gap))
        return replace(self, seen=self.seen | [x in learnt for x in self.recording.digests])

    def with_policy(self, policy: Policy, simulations: int | None = None) -> Self:
        if simulations:
            raise InputError("Search needs a simulator, and a tub is a recording.")
        own = apply_overrides(self.request.config_for(policy), {DATA: self.config.evaluation.data})
        # A tub steers as donkeycar does, whichever setup the policy is given.
        own = own.model_copy(update={"convention": own.convention or "donkey"})
        policy, config = policy.adapt_to(own)
        _camera_of(policy)
        return replace(self, policy=policy, config=config)

    @cached_property
    def driver(self) -> Policy:
        return self.policy.for_one_agent()

    @cached_property
    def parts(self) -> list[slice]:
        """These are the drives, cut wherever records begin or cease to be seen."""
        cuts = np.flatnonzero(np.diff(self.recording.drives) | np.diff(self.seen)) + 1
        ends = [0, *cuts.tolist(), len(self.seen)]
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def stretches(self) -> list[Stretch]:
        scored = int((~self.seen).sum()) or len(self.seen)
        length = min(max(scored // _STRETCHES_WANTED, _SHORTEST_STRETCH), _LONGEST_STRETCH)
        found = []
        for part in self.parts:
            count = max((part.stop - part.start) // length, 1)
            ends = np.linspace(part.start, part.stop, count + 1).round().astype(int).tolist()
            is_seen = bool(self.seen[part.start])
            found += [Stretch(rows, is_seen) for rows in map(slice, ends[:-1], ends[1:])]
        return found

    @cached_property
    def episodes(self) -> int:
        return len(self.stretches)

    def check(self, metrics: Collection[str] = ()) -> None:
        check_possible(metrics, METRICS)

    def check_video(self) -> None:
        """Any tub can be shown."""

    def run(self, on_step: OnStep | None = None) -> Evaluation:
        def report(row: int) -> None:
            if on_step:
                on_step(self.episodes * row // len(self.seen))

        self._move_policy()
        with stopwatch() as elapsed:
            controls = np.array([x for part in self.parts for x in self._follow(part, report)])
            seconds = elapsed()
        if not np.isfinite(controls).all():
            raise InputError(f"{self.policy.name} gave controls that are NaN or infinite.")
        is_all_seen, records = bool(self.seen.all()), self._score(controls)
        is_scored = [is_all_seen or not each.is_seen for each in self.stretches]

        def select(records: list[EpisodeRecord], name: str, scored: bool = True) -> Evaluation:
            chosen = [x for x, flag in zip(records, is_scored, strict=True) if flag == scored]
            return Evaluation(self.request.suite, name, chosen, seconds, steps=len(controls))

        # No other constant has a lower mean error on the frames that are scored.
        median = np.median(self.recording.controls[~self.seen | is_all_seen], axis=0)
        constant = select(self._score(np.broadcast_to(median, controls.shape)), "constant")
        seen, gaps = select(records, self.policy.name, False), (*self.gaps, *self._find_gaps())
        learnt = (self.policy.setup or {}).get("imitate", {}).get("data") or ()
        paths = list(self.config.evaluation.data or ())
        changes: dict[str, Any] = {
            "seed": self.request.seed,
            "notes": (*gaps, *self._write_notes()),
            "gaps": gaps,
            "training_maps": seen if seen.records else None,
            "baselines": {constant.policy: constant},
            "weights_sha256": self.policy.weights_sha256(),
            "overrides": {} if list(learnt) == paths else {DATA: paths},
        }
        fields = vars(select(records, self.policy.name)) | changes
        return TubEvaluation(**fields, data=self._describe(records), controls=controls)

    def write_video(self, path: Path, result: Evaluation) -> None:
        from hairpin.render.tub_video import Clip, render_tub  # Matplotlib is slow to import

        assert isinstance(result, TubEvaluation)
        listed = [(self.stretches[x["episode"]], x) for x in result.data["stretches"]]
        clips = [Clip(each.rows, each.is_seen, facts["steering_error"]) for each, facts in listed]
        seconds = self.config.video.seconds if self.request.has_typed("video.seconds") else None
        render_tub(path, self.recording, result.controls, clips, self.policy.view, seconds)

    def _follow(self, part: slice, report: Callable[[int], None]) -> Iterator[Floats]:
        """Give the controls [2] for each frame in turn.

        The last actions that the policy observes are its own. If they were the human's, it could
        score well by repeating them.
        """
        policy, sim, (key, size) = self.driver, self.config.sim, _camera_of(self.policy)
        memory, action = np.zeros((1, policy.state_size), np.float32), np.zeros(2)
        box = policy.observation_space.spaces.get("state")
        state = np.zeros((1, *((box.shape or ()) if box else (3,))), np.float32)
        for row in range(part.start, part.stop):
            if (row - part.start) % sim.action_repeat == 0:
                speed = self.recording.speeds[row] / sim.car.top_speed
                state[0, 0] = np.clip(speed, -1, 1) if math.isfinite(speed) else 0.5
                obs = {key: self.recording.frame(row, size)[None]}
                decision = policy.forward(obs | ({"state": state} if box else {}), memory)
                memory, action = decision.state, decision.action[0].clip(-1, 1)
                state[0, 1:] = [*action, *state[0, 1:-2]]
            report(row + 1)
            yield action

    def _score(self, controls: Floats) -> list[EpisodeRecord]:
        human, controls = self.recording.controls.astype(float), controls.astype(float)
        steering = np.stack([human[:, 0], controls[:, 0]])
        smooth = [uniform_filter1d(steering[:, x], SMOOTHED_FRAMES) for x in self.parts]
        smoothed, misses, records = np.hstack(smooth), np.abs(controls - human), []
        for episode, rows in enumerate(each.rows for each in self.stretches):
            totals = {
                "frames": float(rows.stop - rows.start),
                "steering_misses": float(misses[rows, 0].sum()),
                "throttle_misses": float(misses[rows, 1].sum()),
                "throttle_frames": float((controls[rows, 1] > LEAST_THROTTLE).sum()),
                "trained_on": float(self.seen[rows].sum()),
                **sum_moments("steering", *steering[:, rows]),
                **sum_moments("smoothed_steering", *smoothed[:, rows]),
            }
            identity = episode, 0, *self._tubs[int(self.recording.tubs[rows.start])], 0
            records.append(EpisodeRecord(*identity, SCORED, None, 0.0, totals, (), np.zeros(0)))
        return records

    @cached_property
    def _tubs(self) -> list[tuple[str, str]]:
        """This has the name and a fingerprint of each path that was given."""
        digests, found = np.array(self.recording.digests), []
        for index, path in enumerate(self.config.evaluation.data or ()):
            content = "".join(digests[self.recording.tubs == index]).encode()
            found.append((Path(path).name, hashlib.sha256(content).hexdigest()[:16]))
        return found

    def _describe(self, records: list[EpisodeRecord]) -> dict[str, Any]:
        stretches: list[dict[str, Any]] = [
            {
                "episode": record.episode,
                "tub": record.scene,
                "first_image": self.recording.names[each.rows.start],
                "records": each.rows.stop - each.rows.start,
                "trained_on": each.is_seen,
                "steering_error": METRICS["steering_error"].read(record),
            }
            for each, record in zip(self.stretches, records, strict=True)
        ]
        return {
            "records": len(self.seen),
            "trained_on": int(self.seen.sum()),
            "left_out": dict(self.recording.left_out),
            "stretches": sorted(stretches, key=lambda x: (x["trained_on"], -x["steering_error"])),
        }

    def _find_gaps(self) -> Iterator[str]:
        if self.seen.all():
            yield f"Not unseen: all {len(self.seen):,} records were trained or chosen on."
        is_unknown = np.isnan(self.recording.speeds).any()
        if "state" in self.policy.observation_space.spaces and is_unknown:
            yield (
                f"{self.policy.name} observes its speed. Where the tub has no enc/speed, it was "
                "told half its top speed."
            )

    def _write_notes(self) -> Iterator[str]:
        yield _OPEN_LOOP
        yield self.recording.summary()
        if 0 < (seen := int(self.seen.sum())) < len(self.seen):
            rest = len(self.seen) - seen
            yield f"{seen:,} records were trained or chosen on, so the other {rest:,} are the test."
        wanted, found = _camera_of(self.policy)[1], self.recording.frame(0).shape[1::-1]
        if wanted != found:
            sizes = "{} by {} pixels were resized to {} by {}".format(*found, *wanted)
            yield f"Frames of {sizes}, for {self.policy.name}."
        yield from self.policy.evaluation_notes


def on_tubs_if_meant(
    request: Request, policies: Iterable[Policy], rules: Iterable[str] = ()
) -> Request:
    """Put the suite `tub` in place of the default one, for `--data` or for clones of tubs.

    A clone drives in the simulator only if something that was asked for needs one.
    """
    suite = request.suite
    if suite.model_copy(update={"require": ()}) != load_suite("unseen"):
        return request
    if not request.value_of(DATA):
        is_plain = not request.setup and set(keys_in(request.typed)) <= set(_APPLIED)
        setups = (each.setup and apply_overrides(each.setup, {}) for each in policies)
        asked = [*suite.require, *rules]
        if not (is_plain and all(x and _is_judged_on_tubs(x, asked) for x in setups)):
            return request
    return replace(request, suite=load_suite("tub").model_copy(update={"require": suite.require}))


def is_tested_on_tubs(config: Config) -> bool:
    """Say whether a run ends with a test on the records that it held out, in place of a drive."""
    return not config.test.scene and _is_judged_on_tubs(config, config.test.require)


def _is_judged_on_tubs(config: Config, rules: Sequence[str]) -> bool:
    return bool(config.imitate.data) and all(x.metric in METRICS for x in parse_rules(rules))


def _records_seen_by(policy: Policy) -> set[str]:
    """Give their digests. A checkpoint of format 1 has none, so its own tubs are read again."""
    found = learnt_records(policy.trained_on)
    if found or not policy.setup or not (own := apply_overrides(policy.setup, {}).imitate).data:
        return found
    recording = read_tubs(own.data)
    return set(recording.digests[: split_records(recording.drives, own.test_share)[2].start])


def _camera_of(policy: Policy) -> tuple[str, tuple[int, int]]:
    """Give the name of the policy's image, and its width and height, or raise InputError."""
    policy.check_complete()
    boxes = {k: x for k, x in policy.observation_space.items() if k not in (HISTORY, "state")}
    shapes = [x.shape or () for x in boxes.values() if x.dtype == np.uint8]
    if len(boxes) != 1 or not shapes or shapes[0][2:] != (3,):
        observed = ", ".join(f"'{key}' {box.shape}" for key, box in boxes.items())
        raise InputError(
            f"A tub has the frames of one colour camera, but {policy.name} observes "
            f"{observed or 'the simulator itself'}."
        )
    if not (isinstance(acts := policy.action_space, spaces.Box) and acts.shape == (2,)):
        raise InputError(f"A tub has steering and throttle, but {policy.name} acts in {acts}.")
    view, (height, width, _) = policy.view, shapes[0]
    return next(iter(boxes)), (view.frame_width, view.frame_height) if view else (width, height)
