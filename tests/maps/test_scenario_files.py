import pytest

import hairpin
from hairpin.errors import InputError

CUT_IN = """
road.lanes = 2
ego.speed = [10, 14]
[actors.car]
lane = 1
ahead = { choice = [20, 30] }
events = [{ when.ttc = 2, change_lane = -1 }]
"""


def test_a_file_and_python_give_one_scenario_which_saves_as_it_was(tmp_path):
    (tmp_path / "cut_in.toml").write_bytes(CUT_IN.replace("\n", "\r\n").encode("utf-8-sig"))
    car = {"lane": 1, "ahead": {"choice": [20, 30]}}
    car["events"] = [{"when": {"ttc": 2}, "change_lane": -1}]
    scenario = hairpin.Scenario(road={"lanes": 2}, ego={"speed": (10, 14)}, actors={"car": car})
    scenario.save(tmp_path / "saved.toml")
    scenario.with_values({"actors.car.events.0.when.0.0.ttc": 3}).save(tmp_path / "sooner.toml")
    read, saved, sooner = hairpin.load_scenes(tmp_path)
    assert (read.name, read.format) == ("cut_in", "scenario")
    assert read.fingerprint == saved.fingerprint != sooner.fingerprint
    assert list(read.scenario.ranges()) == ["ego.speed", "actors.car.ahead"]


def test_ranges_of_the_road_give_a_map_for_each_of_several_roads(tmp_path):
    ranges = "road = { lanes = [2, 3], lane_width = { choice = [3, 4] } }"
    (tmp_path / "cut_in.toml").write_text(CUT_IN.replace("road.lanes = 2", ranges))
    scenes = hairpin.load_scenes(tmp_path)
    roads = [(len(x.lanes), 2 * x.lanes[0].left_width[0]) for x in scenes]
    assert roads == [(2, 3), (2, 4), (3, 3), (3, 4)]
    assert scenes[1].name == "cut_in (lanes 2, lane_width 4)"
    assert list(scenes[1].scenario.ranges()) == ["ego.speed", "actors.car.ahead"]


def test_an_actors_checkpoint_is_named_from_the_file_and_known_by_its_content(tmp_path):
    (tmp_path / "run").mkdir()
    (weights := tmp_path / "run/best.safetensors").write_bytes(b"one")
    (file := tmp_path / "a.toml").write_text('[ego]\n[actors.car]\ncheckpoint = "run"')
    (first,) = hairpin.load_scenes(file)
    first.scenario.save(saved := tmp_path / "run/b.toml")
    assert 'checkpoint = "best.safetensors"' in saved.read_text()
    assert hairpin.load_scenes(saved)[0].fingerprint == first.fingerprint
    known = first.fingerprint
    weights.write_bytes(b"two")
    assert hairpin.load_scenes(file)[0].fingerprint != known


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "lane = 1",
            'checkpoint = "gone"',
            r"actors.car.checkpoint: .*gone is no run or checkpoint",
        ),
        ("lane = 1", 'checkpoint = "mine.toml"', r"events.0 cannot act on car, which a checkpoint"),
        ("ahead", "ahed", r"actors.car: there is no key 'ahed'. Did you mean 'ahead'\?"),
        ("[10, 14]", "[14, 10]", r"ego.speed: the range \[14, 10\] should run from low to high"),
        ("[10, 14]", '"fast"', r"ego.speed: it should be a number, a range"),
        ("[10, 14]", "nan", r"ego.speed: it should be from -150 to 150"),
        ("lane = 1", "lane = 0.5", r"actors.car.lane: it should be a whole number from -20 to 20"),
        ("lane = 1", 'of = "eg"', r"actors.car.of should name an earlier actor.*mean 'ego'"),
        ("lane = 1", 'kind = "bus"', r"actors.car.kind should be 'vehicle', 'pedestrian' or"),
        ("= -1", "= -1, brake = 3", r"events.0: brake takes no other key, so put change_lane in"),
        ("when.ttc = 2", "when = { ttc = 2, time = 1 }", r"when.*exactly one of time, distance"),
        ("when.ttc = 2", 'when.event = "x"', r"events.0.when.event should name an event"),
        ("road.lanes = 2", "road.lanes = [1, 2.5]", r"road.lanes.* a whole number from 1 to 6"),
        ("road.lanes = 2", "road.lights = true", r"road: a straight road takes .* but not lights"),
        ("road.lanes = 2", 'road.file = "no.xodr"', r"road.file: .*no.xodr: no such file"),
        ("road.lanes = 2", "road.town = 1", r"ego: on a map file or town it needs a route"),
        ("ego.speed = [10, 14]", 'ego.route = ["ramp"]', r"ego: no route can begin at 'ramp'"),
        ("ego.speed = [10, 14]", "", r"it is no scenario, which has an \[ego\] table"),
        ("lane = 1", "lane 1", r"it is not valid TOML.*line 5"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(CUT_IN.replace(old, new))
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        hairpin.load_scenes(path)


def test_the_library_is_named_like_a_map():
    assert len(hairpin.load_scenes("scenario:all")) >= 12
    assert hairpin.load_scenes("scenario:cut_in")[0].name == "cut-in"
    with pytest.raises(InputError, match="Did you mean 'roundabout'"):
        hairpin.load_scenes("scenario:roundabot")
