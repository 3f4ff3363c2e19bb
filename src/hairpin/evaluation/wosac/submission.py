"""The challenge's submission files: one SimAgentsChallengeSubmission message, without framing."""

import functools
import io
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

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
from hairpin.maps.readers.waymo.schema import declare
from hairpin.maps.scene import Scene

logger = logging.getLogger("hairpin")

_AXES = ("center_x", "center_y", "center_z", "heading")
_MESSAGES = {
    "Submission": ("1 ScenarioRollouts[] scenario_rollouts", "2 int32 submission_type"),
    "ScenarioRollouts": ("1 bytes scenario_id", "2 JointScene[] joint_scenes"),
    "JointScene": ("1 Trajectory[] simulated_trajectories",),
    "Trajectory": (
        *(f"{number} float[] {axis}" for number, axis in enumerate(_AXES, start=2)),
        "6 int32 object_id",
    ),
}
_SIM_AGENTS = 1  # the submission type
_MAX_BYTES = 2**31 - 1  # of any protobuf message
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# The first scenario and its id, then the tags of its first rollout and of that one's first agent.
_OPENING = re.compile(rb"\n%b\n%b[^\x00-\x1f]+\x12%b\n" % (_LENGTH, _LENGTH, _LENGTH))
_OPENING_BYTES = 1024


def is_submission(path: str | Path) -> bool:
    """Whether this is a file that begins like a submission, gzipped or not."""
    try:
        return Path(path).is_file() and bool(_OPENING.match(_content(Path(path), _OPENING_BYTES)))
    except InputError:
        return False  # whoever reads it as something else will give the cause


def read_submission(path: str | Path) -> list[Rollouts]:
    """The rollouts of each scenario, in the file's order."""
    try:
        submission = [_rollouts(entry) for entry in _parse(Path(path)).scenario_rollouts]
        _check_distinct([rollouts.scenario for rollouts in submission])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return submission


def write_submission(path: str | Path, submission: Iterable[Rollouts]) -> None:
    """Write scenarios as they come, so that only one need be in memory."""
    check_writable(Path(path))
    ending = _message(submission_type=_SIM_AGENTS).SerializeToString()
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
    if missing := wanted - set(found):
        raise InputError(
            f"The maps lack {len(missing)} of the submission's {len(wanted)} scenario(s): "
            f"{listed(missing)}. Name the files that the rollouts were made from."
        )
    pairs = [(found[rollouts.scenario], rollouts) for rollouts in submission]
    for scene, rollouts in pairs:
        check_scene(scene)
        rollouts.order(scene)
    if others:
        logger.warning("The submission has no rollouts for %d of the scenes given.", others)
    return pairs


@functools.cache
def _types() -> dict[str, Any]:
    return declare(_MESSAGES)


def _message(**fields: Any) -> Any:
    return _types()["Submission"](**fields)


def _content(path: Path, most_bytes: int) -> bytes:
    content = io.BytesIO()
    try:
        with open_content(path) as stream:
            # One read would reserve `most_bytes` of memory, however small the file.
            while piece := stream.read(min(MEGABYTE, most_bytes - content.tell())):
                content.write(piece)
    except OSError as error:
        raise InputError((error.strerror or str(error)).lower()) from error
    return content.getvalue()


def _parse(path: Path) -> Any:
    if not _OPENING.match(_content(path, _OPENING_BYTES)):
        raise InputError("not a sim-agents submission; if it is an archive, unpack it")
    message = _message()
    try:
        message.ParseFromString(_content(path, _MAX_BYTES))
    except DecodeError as error:
        raise InputError("the submission is truncated or corrupt, or is over 2 GB") from error
    # The type comes last, so this also finds a file that was cut between two scenarios.
    if message.submission_type != _SIM_AGENTS:
        raise InputError("the submission is truncated, or its type is not SIM_AGENTS_SUBMISSION")
    return message


def _rollouts(entry: Any) -> Rollouts:
    scenario = entry.scenario_id.decode(errors="replace")
    _check_count(scenario, len(entry.joint_scenes))
    ids = sorted(agent.object_id for agent in entry.joint_scenes[0].simulated_trajectories)
    poses = np.empty((ROLLOUT_COUNT, len(ids), FUTURE_STEPS, len(_AXES)), np.float32)
    for number, joint in enumerate(entry.joint_scenes):
        where = f"rollout {number + 1} of scenario {scenario}"
        agents = sorted(joint.simulated_trajectories, key=lambda agent: agent.object_id)
        own_ids = [agent.object_id for agent in agents]
        if own_ids != ids:
            odd = [id for id in {*ids, *own_ids} if ids.count(id) != own_ids.count(id)]
            raise InputError(f"{where} differs from the first in agent {listed(odd)}")
        for place, agent in enumerate(agents):
            for column, axis in enumerate(_AXES):
                values = getattr(agent, axis)
                if len(values) != FUTURE_STEPS:
                    raise InputError(
                        f"in {where}, agent {agent.object_id} has {len(values)} steps of {axis}, "
                        f"not {FUTURE_STEPS}"
                    )
                poses[number, place, :, column] = values[:]
    return Rollouts(scenario, np.array(ids), poses)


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
