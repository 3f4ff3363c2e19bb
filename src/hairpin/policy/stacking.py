"""Past observations and actions, kept for a network that learnt behind wrappers that add them."""

import math
from collections.abc import Mapping

import torch
from gymnasium import spaces
from torch import Tensor, nn


class Stacking(nn.Module):
    """Does what RL Zoo's `HistoryWrapper` does, and then what `VecFrameStack` does.

    Both put the oldest first along the last axis. The past travels in a memory [n, size], which
    is zeros when an episode begins.
    """

    def __init__(
        self,
        stacked: spaces.Dict,
        frames: int,
        padding: Mapping[str, Tensor],
        history: tuple[str, int, Tensor] | None,
    ) -> None:
        """`stacked` is what the network observes, with `frames` of everything.

        Frames from before the episode are zeros, or the `padding` of their key. A `history` has
        the key that it extends, its horizon, and the sign by which each action is remembered.
        """
        super().__init__()
        self.frames, self.history, self.padding = frames, history, dict(padding)
        self.shapes = {key: box.shape or () for key, box in stacked.items()}
        past = [math.prod(x) // frames * (frames - 1) for x in self.shapes.values()]
        self.sizes = [frames - 1, *past] if frames > 1 else []
        if history:
            key, horizon, signs = history
            width = self.shapes[key][0] // frames
            self.sizes.append(width - (width // horizon - len(signs)))
        self.size = sum(self.sizes)

    def observe(
        self, given: Mapping[str, Tensor], memory: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return what the network observes, and the next memory but for the action."""
        obs = {key: given[key].float() for key in self.shapes}
        parts, kept, last = memory.split_with_sizes(self.sizes, 1), [], []
        if self.history:
            key, horizon, signs = self.history
            width, acted = obs[key].shape[1], parts[-1][:, -horizon * len(signs) :]
            seen = torch.cat([parts[-1][:, : (horizon - 1) * width], obs[key]], 1)
            obs[key], last = torch.cat([seen, acted], 1), [seen[:, width:], acted[:, len(signs) :]]
        if self.frames > 1:
            is_real = nn.functional.pad(parts[0], (0, 1), value=1.0)  # [n, frames]
            kept.append(is_real[:, 1:])
            for (key, shape), part in zip(self.shapes.items(), parts[1:], strict=False):
                depth = shape[-1] // self.frames
                past = part.reshape(-1, *shape[:-1], shape[-1] - depth)
                obs[key] = torch.cat([past, obs[key]], -1)
                kept.append(obs[key][..., depth:].flatten(1))
                if key in self.padding:
                    missing = (1 - is_real)[:, :, None].expand(-1, -1, depth)
                    spread = missing.reshape(-1, *[1] * (len(shape) - 1), shape[-1])
                    obs[key] = obs[key] + spread * self.padding[key]
        return obs, torch.cat([*kept, *last], 1)

    def remember(self, kept: Tensor, action: Tensor) -> Tensor:
        """Finish the next memory, with the action that was taken."""
        return torch.cat([kept, action.float() * self.history[2]], 1) if self.history else kept
