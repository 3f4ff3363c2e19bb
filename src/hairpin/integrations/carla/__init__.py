"""A CARLA server as an environment."""

from functools import partial

from hairpin.config.env import Address, RemoteSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.remote import RemoteSimulator, shared_link
from hairpin.errors import InputError
from hairpin.extras import require_extra


def open_carla(
    address: Address, settings: RemoteSettings, sim: SimSettings, seed: int, small: bool
) -> RemoteSimulator:
    if sim.task != "traffic" or sim.traffic.start == "route":
        raise InputError("CARLA is for the `town` and `traffic` setups, without the routes suite.")
    if sim.traffic.dynamics == "jerk":
        raise InputError("CARLA takes steering and pedals, not sim.traffic.dynamics = 'jerk'.")
    require_extra("carla", "Driving in CARLA")
    from hairpin.integrations.carla.server import Server
    from hairpin.integrations.carla.traffic import CarlaSimulator

    with shared_link(repr(address), partial(Server, address, settings)) as server:
        return CarlaSimulator(server, sim, seed, small)
