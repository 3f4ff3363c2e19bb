"""The challenge's submission files: one SimAgentsChallengeSubmission message, without framing."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from hairpin.errors import InputError, list_some
from hairpin.evaluation.wosac.rollouts import (
    FUTURE_STEPS,
    ROLLOUT_COUNT,
    Rollouts,
    check_scene,
    scenario_id,
)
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
_TYPES = protobuf.declare(_MESSAGES)
_SIM_AGENTS = 1  # the submission type
_MAX_BYTES = 2**31 - 1  # of any protobuf message
_SCENARIO, _TYPE, _DESCRIPTION = 1, 2, 7  # field numbers
_LARGEST_FIELD = 64  # MB; the rollouts of 128 agents take 5
_MOST_DETAILS = 1000  # fields besides the scenarios, which hold authors and the like
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# The first scenario and its id, then the tags of its first rollout and of that one's first agent.
_OPENING = re.compile(rb"\n%b\n%b[^\x00-\x1f]+\x12%b\n" % (_LENGTH, _LENGTH, _LENGTH))
_OPENING_BYTES = 1024


class SubmissionFile:
    """The whole file is checked at once, but only one scenario is in memory at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self.description = path, ""
        self.agents: dict[str, frozenset[int]] = {}
        """Each scenario has the agents with these ids."""
        self._offsets: dict[str, int] = {}
        with _reading(path) as stream:
            if not _OPENING.match(stream.read(_OPENING_BYTES)):
                raise InputError("not a sim-agents submission; if it is an archive, unpack it")
            stream.seek(0)
            self._check(stream)

    def __iter__(self) -> Iterator[Rollouts]:
        return map(self.read_rollouts, self._offsets)

    def read_rollouts(self, scenario: str) -> Rollouts:
        with _reading(self.path) as stream:
            stream.seek(self._offsets[scenario])
            return _decode(next(_fields(stream), (0, 0, b""))[2])

    def _check(self, stream: BufferedIOBase) -> None:
        kind, details = 0, 0
        for offset, number, content in _fields(stream):
            if stream.tell() > _MAX_BYTES:
                raise InputError("it is over the 2 GB that a submission can hold")
            if number == _SCENARIO:
                rollouts = _decode(content)
                _check_new(rollouts.scenario, self.agents)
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
    """Say whether this is a file that begins like a submission, gzipped or not."""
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
    ending = _TYPES["Submission"](submission_type=_SIM_AGENTS, **details).SerializeToString()
    written: set[str] = set()
    with replacing(Path(path)) as partial, partial.open("wb") as file:
        for rollouts in submission:
            _check_new(rollouts.scenario, written)
            written.add(rollouts.scenario)
            # Messages that follow each other read as one, with their lists joined.
            file.write(_encode(rollouts))
            if file.tell() + len(ending) > _MAX_BYTES:
                raise InputError(f"{path} can hold 2 GB, which is {len(written) - 1} scenarios.")
        if not written:
            raise InputError(f"There are no rollouts to write to {path}.")
        file.write(ending)


def match_scenes(
    submission: Iterable[Rollouts], scenes: Iterable[Scene]
) -> list[tuple[Scene, Rollouts]]:
    """Pair each scenario with its scene, checked as fit to score. Other scenes get a warning."""
    wanted, named = {x.scenario: x for x in submission}, [(scenario_id(x), x) for x in scenes]
    check_scenarios(wanted, [(name, scene.fingerprint) for name, scene in named])
    found = dict(reversed(named))
    for name, rollouts in wanted.items():
        check_scene(found[name])
        rollouts.order(found[name])
    if others := sum(name not in wanted for name, _ in named):
        logger.warning("The submission has no rollouts for %d of the scenes given.", others)
    return [(found[name], rollouts) for name, rollouts in wanted.items()]


def check_scenarios(wanted: Collection[str], maps: Iterable[tuple[str, str]]) -> None:
    """Raise InputError unless each scenario has one scene among the maps' ids and fingerprints."""
    found: dict[str, str] = {}
    for scenario, fingerprint in maps:
        if scenario in wanted and found.setdefault(scenario, fingerprint) != fingerprint:
            raise InputError(f"The maps have different scenes for scenario {scenario}.")
    if missing := set(wanted) - set(found):
        raise InputError(
            f"The maps lack {len(missing)} of the submission's {len(wanted)} scenario(s): "
            f"{list_some(sorted(missing))}. Name the files that the rollouts were made from."
        )


@contextmanager
def _reading(path: Path) -> Iterator[BufferedIOBase]:
    """Open the file. Whatever goes wrong with it becomes an InputError that names it."""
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
    """Yield the offset, number and content of each of a message's own fields."""
    offset = stream.tell()
    while tag := _read_varint_bytes(stream):
        number, wire_type = divmod(protobuf.read_varint(tag, 0)[0], 8)
        if wire_type == protobuf.VARINT:
            content = _read_varint_bytes(stream)
        elif wire_type == protobuf.DELIMITED:
            content = _read_exactly(stream, protobuf.read_varint(_read_varint_bytes(stream), 0)[0])
        elif wire_type in protobuf.FIXED_SIZES:
            content = _read_exactly(stream, protobuf.FIXED_SIZES[wire_type])
        else:
            raise DecodeError("a field is of no known wire type")
        yield offset, number, content
        offset = stream.tell()


def _read_varint_bytes(stream: BufferedIOBase) -> bytes:
    """Read the bytes of the next number, or none at the end of the stream."""
    content = b""
    while len(content) < protobuf.LONGEST_VARINT and (byte := stream.read(1)):
        content += byte
        if byte[0] < 128:
            break
    return content


def _read_exactly(stream: BufferedIOBase, size: int) -> bytes:
    if size > _LARGEST_FIELD * MEGABYTE:
        raise InputError(f"it is corrupt, or over the limit of {_LARGEST_FIELD} MB for a scenario")
    if len(content := stream.read(size)) < size:
        raise DecodeError("a field is cut short")
    return content


def _decode(content: bytes) -> Rollouts:
    entry = protobuf.parse_bounded(_TYPES["ScenarioRollouts"], content)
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
            raise InputError(f"{where} differs from the first in agent {list_some(sorted(odd))}")
        for agent, axis in itertools.product(agents, _AXES):
            if (steps := len(getattr(agent, axis))) != FUTURE_STEPS:
                has = f"agent {agent.object_id} has {steps} steps of {axis}"
                raise InputError(f"in {where}, {has}, not {FUTURE_STEPS}")
        tracks = [[getattr(agent, axis)[:] for axis in _AXES] for agent in agents]
        poses.append(np.array(tracks, np.float32).reshape(-1, len(_AXES), FUTURE_STEPS))
    return Rollouts(scenario, np.array(ids), np.swapaxes(poses, 2, 3))


def _encode(rollouts: Rollouts) -> bytes:
    _check_count(rollouts.scenario, len(rollouts.poses))
    if (rollouts.agent_ids != rollouts.agent_ids.astype(np.int32)).any():
        raise InputError(f"Scenario {rollouts.scenario} has agent ids too large for a submission.")
    message = _TYPES["Submission"]()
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


def _check_new(scenario: str, earlier: Collection[str]) -> None:
    if scenario in earlier:
        raise InputError(f"Scenario {scenario} is in the submission twice.")
