import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import hairpin
from hairpin.maps.scene import Cone
from hairpin.sim.contact import SEGMENT, bodies_touch, box_overlaps_segment
from hairpin.sim.state import BODY

ROUNDING = 1e-3
FORGIVING = {"start": "line", "end_off_road": False}

coordinates, sizes = st.floats(-5, 5, width=32), st.floats(0.25, 12, width=32)
points = st.tuples(coordinates, coordinates)
boxes = st.tuples(coordinates, coordinates, st.floats(-np.pi, np.pi), sizes, sizes)
property_test = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def body(x, y, heading, length, width):
    record = np.zeros(1, BODY)[0]
    record["x"] = record["last_x"] = x
    record["y"] = record["last_y"] = y
    record["heading"] = record["last_heading"] = heading
    record["cos"], record["sin"] = np.cos(heading), np.sin(heading)
    record["length"], record["width"] = length, width
    return record


def surely_meets(box, other, margin=ROUNDING):
    """True or False, or None where it hangs on less than `margin`."""
    inner, outer = (box.buffer(by).intersects(other) for by in (-margin, margin))
    return inner if inner == outer else None


@property_test
@given(a=boxes, b=boxes)
def test_boxes_touch_where_shapely_says(shapes, a, b):
    expected = surely_meets(shapes.box(*a), shapes.box(*b))
    assume(expected is not None)
    assert bodies_touch(body(*a), body(*b)) == bodies_touch(body(*b), body(*a)) == expected


@property_test
@given(box=boxes, a=points, b=points)
def test_a_box_meets_a_segment_where_shapely_says(shapes, box, a, b):
    expected = surely_meets(shapes.box(*box), shapely.MultiPoint([a, b]).convex_hull)
    assume(expected is not None)
    segment = np.zeros(1, SEGMENT)[0]
    segment["ax"], segment["ay"], segment["bx"], segment["by"] = *a, *b
    x, y, heading, length, width = box
    pose = x, y, np.cos(heading), np.sin(heading)
    assert box_overlaps_segment(pose, length, width, segment) == expected


def test_cars_dropped_on_a_track_hit_what_shapely_says(rig, shapes):
    track, rng, worlds = hairpin.generate_track(2, cones=300), np.random.default_rng(0), 300
    sim = rig.sim(track, worlds=worlds)
    poses = sim.poses() + rng.uniform(-1, 1, (worlds, 3)) * (12, 12, 3)
    for agent, pose in enumerate(poses):
        rig.put(sim, *pose, agent=agent)
    hits = sim.step(np.zeros((worlds, 2))).events["hit"]

    obstacles = {"barrier": shapes.barriers(track), "cone": shapes.cones(track)}
    for pose, hit in zip(poses, hits, strict=True):
        car = shapes.box(*pose, sim.settings.car.length, sim.settings.car.width)
        meets = {name: surely_meets(car, shape, 0.05) for name, shape in obstacles.items()}
        assert meets[hit] is not False if hit else not any(meets.values())
    assert set(hits) == {"", "barrier", "cone"}


@pytest.mark.parametrize("tick_rate", [1, 20])
@pytest.mark.parametrize(("heading", "name"), [(1.2, "barrier"), (0.0, "cone")])
def test_no_speed_carries_a_car_through_an_obstacle(rig, tick_rate, heading, name):
    race = FORGIVING | {"tick_rate": tick_rate}
    track = rig.straight(cones=[Cone(40, 0, radius=0.05)])
    sim = rig.sim(track, worlds=16, race=race, car={"top_speed": 150, "length": 1, "width": 0.5})
    for agent, x in enumerate(np.linspace(33, 39, 16)):
        rig.put(sim, x, 0, heading, speed=149, agent=agent)
    first_hits = np.full(16, "", object)
    for _ in range(2):
        hits = sim.step(np.zeros((16, 2))).events["hit"]
        first_hits = np.where(first_hits == "", hits, first_hits)
    assert set(first_hits) == {name}


@pytest.mark.parametrize(("aside", "hit"), [(1.85, "car"), (1.95, "")])
def test_cars_that_pass_within_one_tick_touch_only_if_their_paths_overlap(rig, aside, hit):
    race = FORGIVING | {"cars": 2, "tick_rate": 2}
    sim = rig.sim(rig.straight(), race=race, car={"top_speed": 150, "width": 1.9})
    rig.put(sim, 0, 0, speed=140)
    rig.put(sim, 35, aside, agent=1)
    assert sim.step(np.zeros((2, 2))).events["hit"].tolist() == [hit, hit]


def test_contact_that_does_not_end_the_episode_stops_the_car_outside_the_barrier(rig, shapes):
    track = rig.straight()
    sim = rig.sim(track, race=FORGIVING | {"end_on_contact": False})
    rig.put(sim, 0, 0, heading=0.8, speed=20)
    run, car = rig.drive(sim, (0, 1)), sim.settings.car
    boxes = [shapes.box(*pose, car.length, car.width) for pose in run["pose"][:-1]]
    gaps = shapely.distance(boxes, shapes.barriers(track))
    assert run["collision"].any()
    assert 0 < gaps.min() < 0.05
    assert not run["success"].any()
