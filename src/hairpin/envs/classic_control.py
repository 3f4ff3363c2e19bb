"""Gymnasium's Pendulum and CartPole, stepped many at a time, for search to plan with.

Each takes its constants from a real environment. Episodes always run in the real one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

from hairpin.arrays import Array, Bools, Floats

Result = tuple[Floats, Floats, Floats, Bools]
"""The next states, their observations, the rewards, and which have terminated."""


def _pendulum(env: Any, states: Floats, actions: Array) -> Result:
    (angle, rate), torque = states.T, actions[:, 0].clip(-env.max_torque, env.max_torque)
    from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
    cost = from_upright**2 + 0.1 * rate**2 + 0.001 * torque**2
    acceleration = 1.5 * env.g / env.l * np.sin(angle) + 3 / (env.m * env.l**2) * torque
    rate = (rate + acceleration * env.dt).clip(-env.max_speed, env.max_speed)
    angle = angle + rate * env.dt
    obs = np.column_stack([np.cos(angle), np.sin(angle), rate])
    return np.column_stack([angle, rate]), obs, -cost, np.zeros(len(states), bool)


def _cart_pole(env: Any, states: Floats, actions: Array) -> Result:
    _, speed, angle, rate = states.T
    cos, sin, force = np.cos(angle), np.sin(angle), (2 * actions - 1) * env.force_mag
    push = (force + env.polemass_length * rate**2 * sin) / env.total_mass
    inertia = env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
    angular = (env.gravity * sin - cos * push) / inertia
    linear = push - env.polemass_length * angular * cos / env.total_mass
    if env.kinematics_integrator != "euler":
        speed, rate = speed + env.tau * linear, rate + env.tau * angular
    states = states + env.tau * np.column_stack([speed, linear, rate, angular])
    limits = env.x_threshold, env.theta_threshold_radians
    fallen = (np.abs(states[:, ::2]) > limits).any(axis=1)
    return states, states, -1.0 * fallen if env._sutton_barto_reward else np.ones(len(cos)), fallen


DYNAMICS: dict[type, tuple[int, Callable[[Any, Floats, Array], Result]]] = {
    PendulumEnv: (2, _pendulum),
    CartPoleEnv: (4, _cart_pole),
}
"""The size of each task's state, and its step."""
