"""The challenge's submission files: one SimAgentsChallengeSubmission message, without framing."""

import functools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, overload

import numpy as np
from google.protobuf.message import DecodeError

from hairpin.errors import InputError
from hairpin.evaluation.wosac.rollouts import (
    FUTURE_STEPS,
    ROLLOUT_COUNT,
    Rollouts,
    listed,
    scenario_id,
)
from hairpin.evaluation.wosac.scoring import check_scene
from hairpin.files import check_writable, replacing
from hairpin.maps.readers.source import MEGABYTE, open_content
from hairpin.maps.readers.validation import Limit
from hairpin.maps.readers.waymo import protobuf
from hairpin.maps.scene import Scene

logger = logging.getLogger("hairpin")

_AXES = ("center_x", "center_y", "center_z", "heading")
_MESSAGES = {
    "Submission": (
        "1 ScenarioRollouts[] scenario_rollouts",
        "2 int32 submission_type",
        "7 bytes description",
    ),
    "ScenarioRollouts": ("1 bytes scenario_id", "2 JointScene[] joint_scenes"),
    "JointScene": ("1 Trajectory[] simulated_trajectories",),
    "Trajectory": (
        *(f"{number} float[] {axis}" for number, axis in enumerate(_AXES, start=2)),
        "6 int32 object_id",
    ),
}
_SIM_AGENTS = 1  # the submission type
_MAX_BYTES = 2**31 - 1  # of any protobuf message
_SCENARIO, _TYPE, _DESCRIPTION = 1, 2, 7  # field numbers
_LARGEST_FIELD = 64  # MB; the rollouts of 128 agents take 5
_MOST_DETAILS = 1000  # fields besides the scenarios, which hold authors and the like
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# The first scenario and its id, then the tags of its first rollout and of that one's first agent.
_OPENING = re.compile(rb"\n%b\n%b[^\x00-\x1f]+\x12%b\n" % (_LENGTH, _LENGTH, _LENGTH))
_OPENING_BYTES = 1024


class SubmissionFile(Sequence[Rollouts]):
    """The rollouts of each scenario in a file, in its order.

    The whole file is checked at once, but only one scenario is in memory at a time.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.description = path, ""
        self.agents: dict[str, frozenset[int]] = {}
        """The ids of the agents in each scenario."""
        self._offsets: dict[str, int] = {}
        self._last: Rollouts | None = None
        with _reading(path) as stream:
            if not _OPENING.match(stream.read(_OPENING_BYTES)):
                raise InputError("not a sim-agents submission; if it is an archive, unpack it")
            stream.seek(0)
            self._check(stream)

    def __len__(self) -> int:
        return len(self._offsets)

    @overload
    def __getitem__(self, index: int) -> Rollouts: ...
    @overload
    def __getitem__(self, index: slice) -> list[Rollouts]: ...
    def __getitem__(self, index: int | slice) -> Rollouts | list[Rollouts]:
        named = list(self._offsets)[index]
        return self.rollouts(named) if isinstance(named, str) else list(map(self.rollouts, named))

    def rollouts(self, scenario: str) -> Rollouts:
        if self._last is None or self._last.scenario != scenario:
            with _reading(self.path) as stream:
                stream.seek(self._offsets[scenario])
                _, _, content = next(_fields(stream), (0, 0, b""))
                self._last = _rollouts(content)
        return self._last

    def _check(self, stream: BufferedIOBase) -> None:
        kind, details = 0, 0
        for offset, number, content in _fields(stream):
            if stream.tell() > _MAX_BYTES:
                raise InputError("it is over the 2 GB that a submission can hold")
            if number == _SCENARIO:
                rollouts = _rollouts(content)
                if rollouts.scenario in self.agents:
                    raise InputError(f"Scenario {rollouts.scenario} is in the submission twice.")
                self.agents[rollouts.scenario] = frozenset(rollouts.agent_ids.tolist())
                self._offsets[rollouts.scenario] = offset
            elif (details := details + 1) > _MOST_DETAILS:
                raise InputError(f"it has over {_MOST_DETAILS:,} fields besides its scenarios")
            elif number == _TYPE:
                kind = protobuf.read_varint(content, 0)[0]
            elif number == _DESCRIPTION:
                self.description = content.decode(errors="replace")
        # The type comes last, so this also finds a file that was cut between two scenarios.
        if kind != _SIM_AGENTS:
            raise InputError(
                "the submission is truncated, or its type is not SIM_AGENTS_SUBMISSION"
            )


def is_submission(path: str | Path) -> bool:
    """Whether this is a file that begins like a submission, gzipped or not."""
    try:
        with _reading(Path(path)) as stream:
            return bool(_OPENING.match(stream.read(_OPENING_BYTES)))
    except InputError:
        return False  # whoever reads it as something else will give the cause


def read_submission(path: str | Path) -> SubmissionFile:
    return SubmissionFile(Path(path))


def write_submission(
    path: str | Path, submission: Iterable[Rollouts], description: str | None = None
) -> None:
    """Write scenarios as they come, so that only one need be in memory."""
    check_writable(Path(path))
    details = {"description": description.encode()} if description else {}
    ending = _message(submission_type=_SIM_AGENTS, **details).SerializeToString()
    written: list[str] = []
    with replacing(Path(path)) as partial, partial.open("wb") as file:
        for rollouts in submission:
            written.append(rollouts.scenario)
            _check_distinct(written)
            # Messages that follow each other read as one, with their lists joined.
            file.write(_encode(rollouts))
            if file.tell() + len(ending) > _MAX_BYTES:
                raise InputError(f"{path} can hold 2 GB, which is {len(written) - 1} scenarios.")
        if not written:
            raise InputError(f"There are no rollouts to write to {path}.")
        file.write(ending)


def match_scenes(
    submission: Sequence[Rollouts], scenes: Iterable[Scene]
) -> list[tuple[Scene, Rollouts]]:
    """Each scenario with its scene, checked as fit to score. Other scenes only get a warning."""
    wanted = {rollouts.scenario for rollouts in submission}
    found: dict[str, Scene] = {}
    others = 0
    for scene in scenes:
        if scenario_id(scene) not in wanted:
            others += 1
        elif found.setdefault(scenario_id(scene), scene).fingerprint != scene.fingerprint:
            raise InputError(f"The maps have different scenes for scenario {scenario_id(scene)}.")
    check_found(wanted, found)
    pairs = [(found[rollouts.scenario], rollouts) for rollouts in submission]
    for scene, rollouts in pairs:
        check_scene(scene)
        rollouts.order(scene)
    if others:
        logger.warning("The submission has no rollouts for %d of the scenes given.", others)
    return pairs


def check_found(wanted: Collection[str], found: Iterable[str]) -> None:
    """Raise InputError unless all of a submission's scenarios were found among the maps."""
    if missing := set(wanted) - set(found):
        raise InputError(
            f"The maps lack {len(missing)} of the submission's {len(wanted)} scenario(s): "
            f"{listed(missing)}. Name the files that the rollouts were made from."
        )


@functools.cache
def _types() -> dict[str, Any]:
    return protobuf.declare(_MESSAGES)


def _message(**fields: Any) -> Any:
    return _types()["Submission"](**fields)


@contextmanager
def _reading(path: Path) -> Iterator[BufferedIOBase]:
    """The file as a stream. Whatever goes wrong with it is an InputError that names it."""
    try:
        with open_content(path) as stream:
            yield stream
    except DecodeError as error:
        raise InputError(f"{path}: the submission is truncated or corrupt") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or str(error)).lower()}") from error


def _fields(stream: BufferedIOBase) -> Iterator[tuple[int, int, bytes]]:
    """The offset, number and content of each of a message's own fields."""
    offset = stream.tell()
    while tag := _varint(stream):
        number, wire_type = divmod(protobuf.read_varint(tag, 0)[0], 8)
        if wire_type == protobuf.VARINT:
            content = _varint(stream)
        elif wire_type == protobuf.DELIMITED:
            content = _exactly(stream, protobuf.read_varint(_varint(stream), 0)[0])
        elif wire_type in protobuf.FIXED_SIZES:
            content = _exactly(stream, protobuf.FIXED_SIZES[wire_type])
        else:
            raise DecodeError("a field is of no known wire type")
        yield offset, number, content
        offset = stream.tell()


def _varint(stream: BufferedIOBase) -> bytes:
    """The bytes of the next number, which are none at the end of the stream."""
    content = b""
    while len(content) < protobuf.LONGEST_VARINT and (byte := stream.read(1)):
        content += byte
        if byte[0] < 128:
            break
    return content


def _exactly(stream: BufferedIOBase, size: int) -> bytes:
    if size > _LARGEST_FIELD * MEGABYTE:
        raise InputError(f"it is corrupt, or over the limit of {_LARGEST_FIELD} MB for a scenario")
    if len(content := stream.read(size)) < size:
        raise DecodeError("a field is cut short")
    return content


def _rollouts(content: bytes) -> Rollouts:
    entry = protobuf.parse_bounded(_types()["ScenarioRollouts"], content)
    scenario = entry.scenario_id[:_OPENING_BYTES].decode(errors="replace")
    _check_count(scenario, len(entry.joint_scenes))
    Limit.OBJECTS.check(max(len(joint.simulated_trajectories) for joint in entry.joint_scenes))
    ids = sorted(agent.object_id for agent in entry.joint_scenes[0].simulated_trajectories)
    poses = []
    for number, joint in enumerate(entry.joint_scenes):
        where = f"rollout {number + 1} of scenario {scenario}"
        agents = sorted(joint.simulated_trajectories, key=lambda agent: agent.object_id)
        if (own_ids := [agent.object_id for agent in agents]) != ids:
            odd = (Counter(ids) - Counter(own_ids)) + (Counter(own_ids) - Counter(ids))
            raise InputError(f"{where} differs from the first in agent {listed(odd)}")
        tracks = [[_values(agent, axis, where) for axis in _AXES] for agent in agents]
        poses.append(np.array(tracks, np.float32).reshape(-1, len(_AXES), FUTURE_STEPS))
    return Rollouts(scenario, np.array(ids), np.swapaxes(poses, 2, 3))


def _values(agent: Any, axis: str, where: str) -> list[float]:
    values = getattr(agent, axis)
    if len(values) != FUTURE_STEPS:
        raise InputError(
            f"in {where}, agent {agent.object_id} has {len(values)} steps of {axis}, "
            f"not {FUTURE_STEPS}"
        )
    return list(values[:])


def _encode(rollouts: Rollouts) -> bytes:
    _check_count(rollouts.scenario, len(rollouts.poses))
    if (rollouts.agent_ids != rollouts.agent_ids.astype(np.int32)).any():
        raise InputError(f"Scenario {rollouts.scenario} has agent ids too large for a submission.")
    message = _message()
    entry = message.scenario_rollouts.add(scenario_id=rollouts.scenario.encode())
    for tracks in rollouts.poses.swapaxes(2, 3):
        agents = entry.joint_scenes.add().simulated_trajectories
        for id, track in zip(rollouts.agent_ids.tolist(), tracks.tolist(), strict=True):
            agents.add(object_id=id, **dict(zip(_AXES, track, strict=True)))
    return bytes(message.SerializeToString())


def _check_count(scenario: str, count: int) -> None:
    if count != ROLLOUT_COUNT:
        raise InputError(
            f"Scenario {scenario} has {count} rollouts, but a submission needs {ROLLOUT_COUNT}."
        )


def _check_distinct(scenarios: list[str]) -> None:
    if len(set(scenarios)) < len(scenarios):
        repeated = {name for name in scenarios if scenarios.count(name) > 1}
        raise InputError(f"Scenario {listed(repeated)} is in the submission twice.")
