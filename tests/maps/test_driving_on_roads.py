"""Road networks that were read are fit to drive on."""

import numpy as np
import pytest

import hairpin
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.readers.waymo.scene_json import read_scene_json

from .opendrive_writers import document, lane, polyline, road, section
from .waymo_writers import scene_json


def two_way(width):
    return section(*(lane(side, f'<width sOffset="0" a="{width}"/>') for side in (1, -1)))


def corner(side):
    """The inner lane is 3.2 m wide, and has a radius of 4.8 m."""
    arc = 3.2 * np.pi
    bend = f's="80" x="80" y="0" hdg="0" length="{arc}"><arc curvature="{side / 6.4}"/>'
    last = f's="{80 + arc}" x="86.4" y="{6.4 * side}" hdg="{side * np.pi / 2}" length="80"><line/>'
    pieces = f"<geometry {bend}</geometry><geometry {last}</geometry></planView>"
    text = road(length=80, lanes=two_way(3.2)).replace("</planView>", pieces)
    return text.replace('length="80"', f'length="{160 + arc}"', 1)


ROADS = {
    "right corner": corner(-1),
    "left corner": corner(1),
    "straight pieces": polyline([80, *[4.5] * 4, 80], -np.pi / 10, two_way(7))[0],
}


@pytest.mark.parametrize("name", ROADS)
def test_idm_takes_a_tight_bend_in_traffic(tmp_path, name):
    (tmp_path / "bend.xodr").write_text(document(ROADS[name]), encoding="utf-8")
    result = hairpin.evaluate("builtin:idm", maps=[tmp_path / "bend.xodr"], episodes=4)
    assert result.metrics["offroad_per_km"].mean == 0
    assert result.metrics["infractions_per_km"].mean < 0.3
    assert result.metrics["speed"].mean > 1.5


@pytest.mark.parametrize("gain", [0.8, 1.25])
def test_idm_allows_for_the_gains_of_its_car(street, rig, gain):
    scene = read_opendrive("bend", document(corner(-1)).encode())

    def path(gain):
        gains = {"steering_gain": gain, "throttle_gain": gain}
        spawn = {"vehicles": 1, "goal_distance": 100}
        sim = street.sim(scene, gains, start="spawn", ticks=300, spawn=spawn)
        return rig.drive(sim, rig.pilot(sim, "idm"))["pose"][:-1]

    usual, other = path(1.0), path(gain)
    assert np.ptp(usual[:, 2]) > 1.5
    np.testing.assert_allclose(other[:100], usual[:100], atol=0.2)


def test_idm_drives_through_a_flashing_yellow(street, rig):
    steps = np.arange(91)
    document = scene_json()
    document["objects"][0] |= {
        "position": [{"x": 0, "y": 0.5 * step - 20, "z": 3} for step in steps],
        "velocity": [{"x": 0, "y": 5}] * 91,
        "heading": [np.pi / 2] * 91,
        "valid": [True] * 91,
        "goalPosition": {"x": 0, "y": 100},
    }
    document["roads"] = document["roads"][:4]

    def reached(state):
        light = {"state": [state] * 91, "time_index": steps, "x": [0] * 91, "y": [10] * 91}
        scene = read_scene_json(document | {"tl_states": {"10": light}})
        sim = street.sim(scene, control="recorder")
        return rig.drive(sim, rig.pilot(sim, "idm"))["pose"][-2, 1]

    assert reached("stop") < 10
    assert reached("flashing_caution") > 20
