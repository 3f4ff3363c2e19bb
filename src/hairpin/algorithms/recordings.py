"""Examples from a recording of a real car: its camera, and what its driver did."""

import hashlib

import numpy as np
import torch

from hairpin.algorithms.imitation import Examples
from hairpin.arrays import Floats, Ints, Pixels
from hairpin.errors import InputError
from hairpin.integrations.donkey.tubs import Recording
from hairpin.policy.network import ActorCritic

_VALIDATION_SHARE, _FEWEST_RECORDS = 0.1, 20
_BRIGHTNESS = 0.25  # the largest share by which it is varied


def split_records(drives: Ints, test_share: float) -> tuple[slice, slice, slice]:
    """Training, validation and test, in that order in time.

    Neighbouring frames are all but the same, so a random split would test on the training data. A
    cut moves to the start of a drive if there is one near enough.
    """
    count = len(drives)
    if count < _FEWEST_RECORDS:
        raise InputError(f"{count} records are too few to learn from. It takes {_FEWEST_RECORDS}.")
    starts = np.flatnonzero(np.diff(drives)) + 1

    def cut_before(end: int, share: float) -> int:
        size = round(share * count)
        near = [int(x) for x in starts if abs(end - x - size) <= size / 2]
        return min(near, key=lambda start: abs(end - start - size), default=end - size)

    test = cut_before(count, test_share)
    validation = cut_before(test, _VALIDATION_SHARE)
    return slice(validation), slice(validation, test), slice(test, count)


class Recorded:
    rounds, is_recorded = 0, True

    def __init__(
        self, recording: Recording, network: ActorCritic, test_share: float, mirrors: bool
    ) -> None:
        self.recording, self.network, self.mirrors = recording, network, mirrors
        self.training, self.validation, self.test = split_records(recording.drives, test_share)
        digest = hashlib.sha256()
        for values in (recording.frames, recording.controls, recording.drives):
            digest.update(np.ascontiguousarray(values).data)
        self.source = digest.hexdigest()

    def gather(self, round_number: int, student: ActorCritic | None) -> tuple[Examples, Examples]:
        frames, controls = self.recording.frames, self.recording.controls
        training = self._examples(frames[self.training], controls[self.training])
        if self.mirrors:
            other_way = frames[self.training, :, ::-1].copy(), controls[self.training] * (-1, 1)
            training = Examples.joined([training, self._examples(*other_way)])
        return training, self._examples(frames[self.validation], controls[self.validation])

    def vary(self, batch: Examples, rng: np.random.Generator) -> Examples:
        frames = batch.obs["camera"]
        gains = 1 + rng.uniform(-_BRIGHTNESS, _BRIGHTNESS, (len(frames), 1, 1, 1))
        lit = frames * torch.from_numpy(gains.astype(np.float32)).to(frames.device)
        return Examples({"camera": lit.clamp(0, 255).to(torch.uint8)}, batch.targets, batch.known)

    def _examples(self, frames: Pixels, controls: Floats) -> Examples:
        targets = torch.from_numpy(self.network.distribution.from_action(controls))
        known = torch.ones(len(targets), 1, dtype=torch.bool)
        return Examples({"camera": torch.from_numpy(frames)}, targets, known)
