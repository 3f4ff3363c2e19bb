import gzip
import os

import numpy as np
import pytest
from scipy.spatial import KDTree

import hairpin
from hairpin import InputError
from hairpin.config.maps import MapSettings
from hairpin.maps.geometry import curvatures, stations
from hairpin.maps.routes import read_itineraries, routes_left_out, routes_through
from hairpin.maps.scene import map_fingerprint


@pytest.fixture
def file(tmp_path):
    def write(*routes, prologue=""):
        path = tmp_path / "routes.xml"
        path.write_text(f"{prologue}<routes>{''.join(routes)}</routes>")
        return MapSettings(routes=str(path))

    return write


def route(*places, town="road"):
    waypoints = "".join(f'<waypoint x="{x}" y="{-y}"/>' for x, y in places)
    return f'<route id="7" town="{town}">{waypoints}</route>'


@pytest.mark.parametrize(
    ("body", "town", "heading"),
    [
        ('<route id="3" town="A">{0}{0}</route>', "A", -np.pi / 2),
        ('<route id="3"><ego_vehicle id="hero">{0}{0}</ego_vehicle></route>', "Town02", -np.pi / 2),
        ('<route id="3" town="A"><waypoints>{1}{1}</waypoints></route>', "A", np.nan),
    ],
)
def test_each_dialect_is_read_into_the_maps_frame(tmp_path, body, town, heading):
    path, place = tmp_path / "Town02" / "routes.xml.gz", 'x="1" y="2" z="3"'
    path.parent.mkdir()
    body = body.format(f'<waypoint {place} yaw="90"/>', f"<position {place}/>")
    path.write_bytes(gzip.compress(f"<routes>{body}</routes>".encode()))
    (found,) = read_itineraries(MapSettings(routes=str(path)))
    assert (found.name, found.town, found.places.tolist()) == ("3", town, [[1, -2, 3]] * 2)
    np.testing.assert_allclose(found.headings, heading)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "no <route>"),
        ("<route>", "malformed"),
        (route((10, 0)), "route 7 has fewer than two waypoints"),
        (route((10, 0), ("nan", 0)), "in route 7, <waypoint> has x='nan'"),
        (route((10, 0), (90, 40)), "route 7 in road: waypoint 2 lies 40 m from"),
        (route((90, 0), (10, 0)), "no lanes lead from waypoint 1 to the next"),
        (route((10, 0), (10, 0)), "shorter than 5 m"),
        (route((10, 0), (90, 0), town="Town05"), r"routes in Town05 \(1\), and no map"),
    ],
)
def test_a_bad_route_is_refused_with_its_cause(street, file, body, message):
    with pytest.raises(InputError, match=message):
        routes_through([street.road()], file(body), 1)


def test_entities_are_not_expanded(street, file):
    settings = file(route((10, 0), ("&x;", 0)), prologue='<!DOCTYPE routes [<!ENTITY x "90">]>')
    with pytest.raises(InputError, match="entities, which are never expanded"):
        routes_through([street.road()], settings, 1)


def test_routes_in_other_towns_are_counted_and_named(street, file):
    settings = file(*(route((10, 0), (90, 0), town=x) for x in ("B", "Road_Opt", "A", "B")))
    scenes = routes_through([street.road()], settings, 1)
    assert [round(scene.route.length) for scene in scenes] == [80]
    (note,) = routes_left_out(scenes, settings)
    assert note.endswith("(3 of 4): A (1), B (2).")
    with pytest.raises(InputError, match="2 different maps are called road"):
        routes_through([street.road(), street.road(500)], file(route((10, 0), (90, 0))), 1)


def test_lanes_are_changed_smoothly(street, file):
    beside = [(1,), (0, 2), (1,)]
    lanes = [street.lane((0, 3.5 * i), (300, 3.5 * i), neighbours=x) for i, x in enumerate(beside)]
    road = street.road(lanes=tuple(lanes))
    points = routes_through([road], file(route((10, 0), (100, 7))), 1)[0].route.points
    np.testing.assert_allclose(points[[0, -1]], [(10, 0), (250, 7)], atol=1)
    assert np.interp(100, *points.T) == pytest.approx(7)
    assert np.diff(points[:, 1]).min() > -1e-9
    assert np.abs(curvatures(points)).max() < 0.08


def test_generated_routes_follow_lanes_and_more_of_them_only_append(town):
    few, more = (routes_through([town], MapSettings(route_length=300), n) for n in (2, 4))
    prints = [scene.fingerprint for scene in more]
    assert [scene.fingerprint for scene in few] == prints[:2]
    assert [entry.fingerprint for entry in more.entries] == prints
    assert len(set(prints)) == 4
    assert set(map(map_fingerprint, prints)) == {town.fingerprint}
    for scene in more:
        assert 300 <= scene.route.length <= 301
        assert np.diff(stations(scene.route.points)).max() < 1.1


def test_there_are_no_routes_on_tracks_or_short_roads(street, tracks):
    with pytest.raises(InputError, match="is a race track"):
        routes_through(tracks, MapSettings(), 1)
    with pytest.raises(InputError, match="road has no route of 800 m"):
        routes_through([street.road()], MapSettings(), 1)


def test_a_loop_that_leads_nowhere_is_not_followed_for_ever(street):
    loop = street.lane((0, 0), (0.2, 0), (0, 0), successors=(0,))
    with pytest.raises(InputError, match="has no route of 10 m"):
        routes_through([street.road(lanes=(loop,))], MapSettings(route_length=10), 1)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no pipes among its files")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for read in (hairpin.load_scenes, lambda path: read_itineraries(MapSettings(routes=str(path)))):
        with pytest.raises(InputError, match="pipe: not a regular file"):
            read(tmp_path / "pipe")


def test_the_leaderboards_routes_pass_their_waypoints_without_detours(data):
    path = data / "opendrive" / "routes" / "routes_testing.xml"
    towns = hairpin.load_scenes([data / "opendrive" / "carla" / f"Town0{n}.xodr" for n in (2, 4)])
    scenes = routes_through(towns, MapSettings(routes=str(path)), 1)
    itineraries = [
        each for each in read_itineraries(MapSettings(routes=str(path))) if each.town != "Town05"
    ]
    assert len(scenes) == 16
    for scene, itinerary in zip(scenes, itineraries, strict=True):
        places = itinerary.places[:, :2]
        assert KDTree(scene.route.points).query(places)[0].max() < 4
        assert 0.99 < scene.route.length / stations(places)[-1] < 1.25


def test_a_logged_scene_gets_routes_as_long_as_it_has_room_for(street):
    scene = street.logged(street.agent(0, speed=5), on=street.road(length=200))
    lengths = [each.route.length for each in routes_through([scene], MapSettings(), 4)]
    assert all(120 < length < 195 for length in lengths)
    assert len(set(lengths)) > 1
