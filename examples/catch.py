"""Your own environment for AlphaZero: images in, discrete actions out.

hairpin train alphazero --env examples/catch.py:Catch --out runs/catch
hairpin eval runs/catch --trust-code
"""

import gymnasium
import numpy as np
from gymnasium import spaces

CELLS, PIXELS_A_CELL, BALLS = 10, 5, 10


class Catch(gymnasium.Env):
    """Move a paddle left, nowhere or right, to catch balls that fall one after another.

    Each ball is worth 1. The paddle can always get there in time, so the best return is 10.
    """

    observation_space = spaces.Box(0, 255, (2, 50, 50), np.uint8)  # the ball, and the paddle
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.column = self.np_random.integers(CELLS, size=2).tolist()
        self.row, self.balls_left = 0, BALLS
        return self._image(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + int(action) - 1, 0), CELLS - 1)
        self.row += 1
        caught = False
        if self.row == CELLS - 1:
            caught = self.paddle == self.column
            # Search replaces `np_random` in its copies, so it cannot know where the next will be.
            self.row, self.column = 0, int(self.np_random.integers(CELLS))
            self.balls_left -= 1
        return self._image(), float(caught), self.balls_left == 0, False, {}

    def action_masks(self):
        """Optional: which actions are legal now."""
        return [self.paddle > 0, True, self.paddle < CELLS - 1]

    def get_state(self):
        """Optional, with `set_state`: quicker than the deep copies that search makes otherwise."""
        return self.paddle, self.row, self.column, self.balls_left

    def set_state(self, state):
        self.paddle, self.row, self.column, self.balls_left = state

    def _image(self):
        image = np.zeros(self.observation_space.shape, np.uint8)
        for channel, cell in enumerate([(self.row, self.column), (CELLS - 1, self.paddle)]):
            top, left = (PIXELS_A_CELL * index for index in cell)
            image[channel, top : top + PIXELS_A_CELL, left : left + PIXELS_A_CELL] = 255
        return image
