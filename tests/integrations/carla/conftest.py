"""A double of a CARLA server, on the wheel's own map and value types.

Whatever is asked of it under a public name has to be in the wheel's stub file, with arguments that
fit. Its cars move in CARLA's left-handed frame, by equations that owe nothing to Hairpin's. Its
lights and its steering follow the sources of CARLA 0.9 and of the PhysX vehicles under it.
"""

import ast
import fnmatch
import itertools
import math
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

try:
    import carla
except ImportError:
    collect_ignore_glob = ["test_*.py"]

RADIUS, LIGHT_AT = 60.0, 100.0
CAR_BOX = (0.2, 0, 0.7), (2.1, 1.0, 0.7)
STEERING_CURVE = (0, 1.0), (20, 0.9), (60, 0.8), (120, 0.7)  # km/h, and the share that is applied


def ring_road():
    """Three arcs, anticlockwise round the origin, with a light on the first."""
    length, roads = math.tau / 3 * RADIUS, ""
    for name, before, after in (1, 3, 2), (2, 1, 3), (3, 2, 1):
        angle = (name - 1) * math.tau / 3
        x, y = RADIUS * math.cos(angle), RADIUS * math.sin(angle)

        def lane(number, kind, width):
            links = f'<link><predecessor id="{number}"/><successor id="{number}"/></link>'
            size = f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/>'
            return f'<lane id="{number}" type="{kind}">{links}{size}</lane>'

        light = f'<signal id="7" type="1000001" s="{LIGHT_AT}" t="-5" orientation="+"/>'
        roads += f"""<road id="{name}" length="{length}" junction="-1"><link>
            <predecessor elementType="road" elementId="{before}" contactPoint="end"/>
            <successor elementType="road" elementId="{after}" contactPoint="start"/></link>
            <planView><geometry s="0" x="{x}" y="{y}" hdg="{angle + math.pi / 2}"
              length="{length}"><arc curvature="{1 / RADIUS}"/></geometry></planView>
            <lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">
              <left>{lane(1, "driving", 4)}</left><center><lane id="0" type="none"/></center>
              <right>{lane(-1, "driving", 4)}{lane(-2, "sidewalk", 3)}</right>
            </laneSection></lanes><signals>{light * (name == 1)}</signals></road>"""
    header = "<header><geoReference>+lat_0=0 +lon_0=0</geoReference></header>"
    return f"<OpenDRIVE>{header}{roads}</OpenDRIVE>"


@cache
def stub_classes():
    tree = ast.parse(Path(carla.__file__).with_name("libcarla.pyi").read_text(encoding="utf-8"))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


@cache
def declared(owner, name):
    """The stub's definitions of a member, inherited ones included."""
    node = stub_classes().get(owner)
    if node is None:
        return []
    own = [x for x in node.body if isinstance(x, ast.FunctionDef) and x.name == name]
    return own or [x for base in node.bases for x in declared(ast.unparse(base), name)]


def fits(definition, args, kwargs):
    parameters = (definition.args.posonlyargs + definition.args.args)[1:]
    needed = parameters[: len(parameters) - len(definition.args.defaults)]
    given = dict(zip((x.arg for x in parameters), args, strict=False)) | kwargs
    types = {x.arg: ast.unparse(x.annotation) for x in parameters}
    if len(given) < len(args) + len(kwargs) or not {x.arg for x in needed} <= given.keys():
        return False
    return all(key in types and is_a(value, types[key]) for key, value in given.items())


def is_a(value, annotation):
    plain = {"int": (int,), "float": (int, float), "bool": (bool,), "str": (str,)}
    if annotation in plain:  # the wheel refuses NumPy's scalars
        return type(value) in plain[annotation]
    if isinstance(value, Checked):
        return any(kind.__name__ in annotation for kind in type(value).__mro__)
    return annotation not in stub_classes() or isinstance(value, getattr(carla, annotation))


class Checked:
    """Subclasses have the names of the wheel's classes."""

    def __getattribute__(self, name):
        value, owner = super().__getattribute__(name), type(self).__name__
        if name.startswith("_"):
            return value
        definitions = declared(owner, name)
        assert definitions, f"the stub has no {owner}.{name}"
        assert hasattr(getattr(carla.libcarla, owner), name), f"the wheel has no {owner}.{name}"
        is_property = "property" in map(ast.unparse, definitions[0].decorator_list)
        assert is_property != callable(value), f"{owner}.{name}"

        def call(*args, **kwargs):
            assert any(fits(x, args, kwargs) for x in definitions), (owner, name, args, kwargs)
            return value(*args, **kwargs)

        return value if is_property else call


class Listing(Checked):
    def __init__(self, items):
        self._items = list(items)

    def __iter__(self):
        return iter(self._items)


class ActorBlueprint(Checked):
    def __init__(self, name, base_type=""):
        self.id, self._attributes = name, {"base_type": base_type}

    def set_attribute(self, name, value):
        self._attributes[name] = value


class BlueprintLibrary(Listing):
    def filter(self, pattern):
        return BlueprintLibrary(x for x in self if fnmatch.fnmatch(x.id, pattern))

    def filter_by_attribute(self, name, value):
        return BlueprintLibrary(x for x in self if x._attributes[name] == value)

    def find(self, name):
        return next(x for x in self if x.id == name)


class ActorList(Listing):
    def filter(self, pattern):
        return ActorList(x for x in self if fnmatch.fnmatch(x.type_id, pattern))


class WorldSnapshot(Listing):
    pass


class ActorSnapshot(Checked):
    def __init__(self, actor):
        self.id, self._transform, self._speed = actor.id, actor.get_transform(), actor._speed

    def get_transform(self):
        return self._transform

    def get_velocity(self):
        return self._transform.get_forward_vector() * self._speed


class Actor(Checked):
    _box = (0, 0, 0), (0.3, 0.3, 0.9)
    _speed, _busy = 0.0, False

    def __init__(self, world, blueprint, transform):
        self._world, self.id, self.type_id = world, next(world._ids), blueprint.id
        self.attributes = dict(blueprint._attributes)
        self.bounding_box = carla.BoundingBox(
            carla.Location(*self._box[0]), carla.Vector3D(*self._box[1])
        )
        self.set_transform(transform)
        world._actors[self.id] = self

    def get_transform(self):
        return carla.Transform(carla.Location(self._x, self._y, 0), carla.Rotation(yaw=self._yaw))

    def set_transform(self, transform):
        self._x, self._y = transform.location.x, transform.location.y
        self._yaw = transform.rotation.yaw + 360  # CARLA does not wrap its angles

    def set_target_velocity(self, velocity):
        self._speed = velocity.length()

    def set_target_angular_velocity(self, angular_velocity):
        assert angular_velocity.length() == 0

    def _move(self, seconds):
        self._x += self._speed * seconds * math.cos(math.radians(self._yaw))
        self._y += self._speed * seconds * math.sin(math.radians(self._yaw))


class Walker(Actor):
    pass


class Vehicle(Actor):
    _box, _control, _wheel_angle = CAR_BOX, None, 0.0

    def apply_control(self, control):
        assert (
            0 <= min(control.throttle, control.brake) <= max(control.throttle, control.brake) <= 1
        )
        self._control = control

    def set_autopilot(self, enabled, port):
        assert port == self._world._manager_port
        self._busy = enabled

    def get_physics_control(self):
        wheels = [carla.WheelPhysicsControl(max_steer_angle=x) for x in (70.0, 70.0, 0.0, 0.0)]
        curve = [carla.Vector2D(*point) for point in STEERING_CURVE]
        return carla.VehiclePhysicsControl(wheels=wheels, steering_curve=curve)

    def _move(self, seconds):
        if self._busy:
            here = self._world._map.get_waypoint(self.get_transform().location)
            self._speed = 5.0
            self.set_transform(here.next(self._speed * seconds)[0].transform)
            return
        if (control := self._control) is not None:
            share = np.interp(3.6 * abs(self._speed), *zip(*STEERING_CURVE, strict=True))
            self._wheel_angle = math.radians(70 * control.steer * share)
            speed = self._speed + 4 * control.throttle * seconds * (-1 if control.reverse else 1)
            self._speed = math.copysign(max(abs(speed) - 9 * control.brake * seconds, 0), speed)
            curvature = math.tan(self._wheel_angle) / (2.5 + 0.015 * speed**2)
            self._yaw += math.degrees(self._speed * seconds * curvature)
        super()._move(seconds)


class Sensor(Actor):
    def listen(self, callback):
        self._callback, self._busy = callback, True

    def stop(self):
        self._busy = False


class WalkerAIController(Actor):
    def start(self):
        self._busy = True

    def stop(self):
        self._busy = False

    def go_to_location(self, destination):
        self._parent._speed = 1.0


class TrafficLight(Actor):
    """One of a junction's two, of which the other is not shown. They take turns."""

    _held, _seconds = None, 0.0

    def get_state(self):
        if self._held is not None:
            return self._held
        phase, states = self._seconds % 30, carla.TrafficLightState
        return states.Green if phase < 10 else states.Yellow if phase < 13 else states.Red

    def get_group_traffic_lights(self):
        return [self, self]

    def get_green_time(self):
        return 10.0

    def get_yellow_time(self):
        return 3.0

    def get_red_time(self):
        return 2.0

    def _move(self, seconds):
        self._seconds += seconds

    def get_stop_waypoints(self):
        return [self._world._map.get_waypoint_xodr(1, -1, LIGHT_AT - 4)]


class CollisionEvent(Checked):
    def __init__(self, other):
        self.other_actor = other


class TrafficManager(Checked):
    def __init__(self, server):
        self._server, self._synchronous = server, False

    def set_synchronous_mode(self, mode):
        self._synchronous = mode

    def set_random_device_seed(self, value):
        assert value >= 0
        self._server.world._light._seconds = 0.0  # it calls ResetAllTrafficLights


class World(Checked):
    def __init__(self, name, opendrive):
        self._map = carla.Map(f"Carla/Maps/{name}", opendrive)
        self._settings = carla.WorldSettings(fixed_delta_seconds=0.025)
        self._ids, self._actors = itertools.count(1), {}
        self._ticks, self._blocked, self._before_tick = 0, 0, lambda: None
        self._light = self._add(TrafficLight, "traffic.traffic_light", 0, 0)

    def get_map(self):
        return self._map

    def get_settings(self):
        return self._copy(self._settings)

    def apply_settings(self, settings):
        self._settings = self._copy(settings)

    def get_blueprint_library(self):
        kinds = {"vehicle.audi.tt": "car", "vehicle.bh.crossbike": "bicycle"}
        others = "walker.pedestrian.0001", "controller.ai.walker", "sensor.other.collision"
        return BlueprintLibrary(ActorBlueprint(x, kinds.get(x, "")) for x in (*kinds, *others))

    def get_actors(self, ids=None):
        return ActorList(self._actors[each] for each in ids or self._actors)

    def wait_for_tick(self, seconds):
        assert not self._settings.synchronous_mode, "nobody would tick"

    def get_snapshot(self):
        return self._snapshot

    def get_random_location_from_navigation(self):
        return carla.Location()

    def set_pedestrians_seed(self, seed):
        assert seed >= 0

    def try_spawn_actor(self, blueprint, transform):
        self._blocked -= 1
        if self._blocked >= 0 or transform.location.z <= 0:
            return None
        return (Walker if "walker" in blueprint.id else Vehicle)(self, blueprint, transform)

    def spawn_actor(self, blueprint, transform, attach_to):
        kind = Sensor if "sensor" in blueprint.id else WalkerAIController
        actor = kind(self, blueprint, transform)
        actor._parent = attach_to
        return actor

    def tick(self, seconds):
        settings = self._settings
        assert settings.synchronous_mode
        longest = settings.max_substep_delta_time * settings.max_substeps
        assert settings.fixed_delta_seconds <= longest + 1e-9
        self._before_tick()
        self._ticks += 1
        for actor in self._actors.values():
            actor._move(settings.fixed_delta_seconds)
        self._snapshot = WorldSnapshot(map(ActorSnapshot, self._actors.values()))

    def _add(self, kind, name, x, y, yaw=0.0):
        place = carla.Transform(carla.Location(x, y, 0), carla.Rotation(yaw=yaw))
        return kind(self, ActorBlueprint(name), place)

    @staticmethod
    def _copy(settings):
        names = "synchronous_mode no_rendering_mode fixed_delta_seconds substepping max_substeps"
        copy = carla.WorldSettings()
        for name in (*names.split(), "max_substep_delta_time"):
            setattr(copy, name, getattr(settings, name))
        return copy


class Client(Checked):
    def __init__(self, server):
        self._server, self._timeout = server, None
        server.connections += 1

    def set_timeout(self, seconds):
        self._timeout = seconds

    def get_server_version(self):
        assert self._timeout
        return "0.9.16"

    def get_client_version(self):
        return "0.9.16"

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/{name}" for name in self._server.towns]

    def get_world(self):
        return self._server.world

    def load_world(self, name):
        self._server.world = World(name, self._server.towns[name])
        return self._server.world

    def get_trafficmanager(self, port):
        self._server.world._manager_port = port
        return self._server.manager

    def apply_batch_sync(self, commands, do_tick):
        for command in commands:
            assert isinstance(command, carla.command.DestroyActor)
            assert not self._server.world._actors.pop(command.actor_id)._busy


class Double:
    """The server, as a test sees and disturbs it."""

    def __init__(self):
        self.towns = {"Ring": ring_road(), "Other": ring_road()}
        self.world, self.manager = World("Other", ring_road()), TrafficManager(self)
        self.connections = 0

    def connect(self, host, port):
        assert any(fits(x, (host, port), {}) for x in declared("Client", "__init__"))
        return Client(self)

    def actors(self, pattern):
        return list(self.world.get_actors().filter(pattern))

    @property
    def hero(self):
        return next(x for x in self.actors("vehicle.*") if x.attributes.get("role_name") == "hero")

    def add_car(self, x, y, yaw=0.0):
        return self.world._add(Vehicle, "vehicle.other.client", x, y, yaw)

    def add(self, type_id):
        return self.world._add(Actor, type_id, 0, 0)

    def collide(self, type_id):
        (sensor,) = self.actors("sensor.*")
        sensor._callback(CollisionEvent(SimpleNamespace(type_id=type_id, attributes={})))

    def assert_as_found(self):
        settings = self.world.get_settings()
        assert (settings.synchronous_mode, settings.no_rendering_mode) == (False, False)
        assert settings.fixed_delta_seconds == 0.025
        assert not self.manager._synchronous
        left = {x.type_id for x in self.actors("*")}
        assert left <= {"traffic.traffic_light", "vehicle.other.client"}


@pytest.fixture
def double(monkeypatch):
    server = Double()
    monkeypatch.setattr(carla, "Client", server.connect)
    return server
