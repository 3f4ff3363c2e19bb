"""Which environment a config names, what it can do, and where a remote simulator is found."""

from typing import Annotated, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from pydantic import Field, JsonValue

from hairpin.config.base import Settings, Tree
from hairpin.errors import InputError

_USUAL_PORTS = {"donkey": 9091, "carla": 2000}
_EXAMPLES = "donkey://localhost:9091/generated_track or carla://localhost:2000/Town01"
_Width = Annotated[float, Field(gt=0, le=100)]

TAKE_OVER = (
    "Wait for it to finish, or add --remote.take_over true (to resume, in the run's config.toml), "
    "which may end its drive."
)


class RemoteSettings(Settings):
    timeout_seconds: float = Field(15.0, gt=0, le=3600)
    """The longest wait for the simulator. Loading a scene or a town may take eight times this."""
    reconnections: int = Field(3, ge=0, le=1000)
    """Donkey: attempts to connect again that may fail before an episode is driven to its end."""
    layout: int | None = Field(None, ge=0, lt=2**31)
    """Donkey: the seed of a road for the simulator to lay out. `generated_road` has 0."""
    road_width: _Width | tuple[_Width, _Width] | None = None
    """Donkey: metres about the path, or `[left, right]` of it. By default the scene's, if known."""
    take_over: bool = False
    """Use a simulator although another client is in it, which may end that client's drive."""
    vehicle: str = "vehicle.audi.tt"
    """CARLA: the blueprint of the policy's car."""
    traffic_manager_port: int = Field(8000, ge=1, le=65535)
    """CARLA: the port of the traffic manager, on this machine. Each run needs its own."""
    render: bool = False
    """CARLA: keep the server drawing its window, which Hairpin's sensors do not need."""

    @property
    def loading_seconds(self) -> float:
        return 8 * self.timeout_seconds


class Address(NamedTuple):
    kind: str
    """`donkey` or `carla`."""
    host: str
    port: int
    scene: str

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_address(text: object) -> bool:
    return isinstance(text, str) and "://" in text


def parse_addresses(text: str) -> list[Address]:
    """Parse one address, or for parallel Donkey simulators several with commas between them."""
    addresses = [_address(each.strip()) for each in text.split(",")]
    if len(addresses) > 1 and any(each.kind != "donkey" for each in addresses):
        raise InputError("Only Donkey simulators can be used several at a time.")
    if len({each.scene for each in addresses}) > 1:
        raise InputError("Parallel simulators should all be asked for the same scene.")
    if len(set(addresses)) < len(addresses):
        raise InputError("A simulator is named twice, and its two cars would meet.")
    return addresses


def with_scene(text: str, scene: str) -> str:
    return ",".join(f"{each.kind}://{each}/{quote(scene)}" for each in parse_addresses(text))


def _address(text: str) -> Address:
    try:
        parts = urlsplit(text)
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError as error:
        raise InputError(f"'{text}' is not an address ({error}). Try {_EXAMPLES}.") from error
    scene, has_more = unquote(parts.path.strip("/")), parts.username or parts.query
    if parts.scheme not in _USUAL_PORTS or not (host and scene) or port == 0 or has_more:
        raise InputError(f"'{text}' should name a host and a scene, as in {_EXAMPLES}.")
    return Address(parts.scheme, host, port or _USUAL_PORTS[parts.scheme], scene)


class Capabilities(NamedTuple):
    """What an environment can do. An open one and the settings that name it give the same."""

    has_maps: bool = True
    """Cars drive on a map under the `sim` settings, so there is a world to view and to judge."""
    takes_maps: bool = True
    """It drives on the maps that it is given, in any number of worlds."""
    can_replay: bool = True
    """A seed and actions repeat an episode exactly, which replays, videos and search need."""
    is_real_time: bool = False
    """It steps at about the speed of real driving, so episodes are few and cannot wait."""
    is_exclusive: bool = False
    """There is only one of it. No other worker, job or trial can open it meanwhile."""


SIMULATOR = Capabilities()
GYMNASIUM = Capabilities(has_maps=False, takes_maps=False)
REMOTE = Capabilities(takes_maps=False, can_replay=False, is_real_time=True, is_exclusive=True)


class EnvSettings(Settings):
    id: str | None = None
    """A Gymnasium id, `module:Id-v0`, or a class as `module:Name`, in place of the simulator."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the Gymnasium environment."""
    max_steps: int = Field(10_000, ge=1)
    """Time limit for an environment that is registered without one."""

    @property
    def capabilities(self) -> Capabilities:
        return REMOTE if is_address(self.id) else GYMNASIUM if self.id else SIMULATOR


REMOTE_PRESETS = {"donkey": "donkey", "carla": "town"}
"""What takes the place of the default preset, by the kind of address."""
FOR_ONE_WORLD: Tree = {
    "maps": {"train": [], "validation": [], "test": []},
    "ppo": {"rollout_steps": 512, "minibatch": 128, "epochs": 4},
    "validation": {"screen": 3, "episodes": 3},
}
"""These are laid over any preset, whose numbers are for many fast worlds."""
