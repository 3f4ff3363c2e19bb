"""What is different about a run or an evaluation in a simulator that is another program.

It brings its own map and obeys the `sim` settings. It is also slow, and there is only one of it:
training and validation take turns on one connection, and no scheduled job opens another.
"""

from hairpin.envs.address import parse_addresses
from hairpin.envs.carla import open_carla
from hairpin.envs.contract import Environment
from hairpin.envs.donkey.client import DonkeySimulator, open_donkey
from hairpin.envs.remote import RemoteSimulator
from hairpin.errors import InputError
from hairpin.experiment.setups.config import Config
from hairpin.maps.sets import Split
from hairpin.settings import Tree

PRESETS = {"donkey": "donkey", "carla": "town"}
"""What takes the place of the default preset, by the kind of address."""
FOR_ONE_WORLD: Tree = {
    "maps": {"train": [], "validation": [], "test": []},
    "ppo": {"rollout_steps": 512, "minibatch": 128, "epochs": 4},
    "validation": {"screen": 3, "episodes": 3},
}
"""Laid over any preset, whose numbers are for many fast worlds."""
EPISODES = 10
"""Of an evaluation, unless a number is asked for."""


def open_remote(
    config: Config, seed: int, learning: bool, layout_steps: int | None = None
) -> RemoteSimulator:
    addresses = parse_addresses(config.env.id or "")
    if addresses[0].kind == "donkey":
        return open_donkey(addresses, config.remote, config.sim, seed, learning, layout_steps)
    if config.checkpoint.fresh_layout:
        raise InputError("CARLA's towns are fixed, so checkpoint.fresh_layout cannot be had.")
    return open_carla(addresses[0], config.remote, config.sim, seed, learning)


def remote_split(config: Config, validation_env: Environment) -> Split:
    """Fresh layouts are not known beforehand, only that none of them is validation's."""
    can_vary = isinstance(validation_env, DonkeySimulator) and validation_env.fleet.can_vary
    varies = can_vary and config.checkpoint.fresh_layout
    return Split(() if varies else validation_env.scenes, validation_env.scenes)
