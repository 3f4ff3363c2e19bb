"""OpenSCENARIO files, against positions and times that are worked out by hand."""

import math

import numpy as np
import pytest

import hairpin
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.readers.validation import Limit
from hairpin.maps.scenarios.openscenario.expressions import evaluate

LANE = '<lane id="{}" type="driving"><width sOffset="0" a="4"/></lane>'
ROAD = f"""<OpenDRIVE><road id="1" length="600"><planView>
<geometry s="0" x="0" y="0" hdg="0" length="600"><line/></geometry></planView><lanes>
<laneSection s="0"><left>{LANE.format(1)}</left><right>{LANE.format(-1)}{LANE.format(-2)}</right>
</laneSection></lanes></road></OpenDRIVE>"""
CATALOG = """<OpenSCENARIO><Catalog name="Cars"><Vehicle name="car"><ParameterDeclarations>
<ParameterDeclaration name="Length" value="5"/></ParameterDeclarations><BoundingBox>
<Center x="1.5" y="0"/><Dimensions length="$Length" width="2" height="1.5"/></BoundingBox>
</Vehicle></Catalog></OpenSCENARIO>"""
CAR = '<CatalogReference catalogName="Cars" entryName="car"/>'
AHEAD = '<LanePosition roadId="1" laneId="-1" s="100"/>'


def nested(path, content):
    tags = path.split("/")
    return "".join(f"<{x}>" for x in tags) + content + "".join(f"</{x}>" for x in tags[::-1])


def speed(value, dynamics='dynamicsShape="step" dynamicsDimension="time" value="0"'):
    target = nested("SpeedActionTarget", f'<AbsoluteTargetSpeed value="{value}"/>')
    return nested("LongitudinalAction/SpeedAction", f"<SpeedActionDynamics {dynamics}/>{target}")


def trigger(content, kind="StartTrigger", timing='delay="0" conditionEdge="none"'):
    return nested(f"{kind}/ConditionGroup", f"<Condition {timing}>{content}</Condition>")


def after(seconds):
    return nested(
        "ByValueCondition", f'<SimulationTimeCondition value="{seconds}" rule="greaterOrEqual"/>'
    )


def event(action, start="", name="e", priority="parallel"):
    own = f'<Action name="{name} action">{nested("PrivateAction", action)}</Action>'
    return f'<Event name="{name}" priority="{priority}">{own}{start}</Event>'


def xosc(position=AHEAD, events=""):
    """The ego's rear axle starts at s = 50 with 10 m/s, and the other car has 5 m/s."""

    def init(name, position, value):
        actions = nested("TeleportAction/Position", position), speed(value)
        private = "".join(nested("PrivateAction", each) for each in actions)
        return f'<Private entityRef="{name}">{private}</Private>'

    return f"""<OpenSCENARIO><FileHeader revMajor="1" revMinor="2"/>
<ParameterDeclarations><ParameterDeclaration name="Kph" value="36"><ConstraintGroup>
<ValueConstraint rule="lessThan" value="100"/></ConstraintGroup></ParameterDeclaration>
</ParameterDeclarations>
<CatalogLocations><VehicleCatalog><Directory path="cars"/></VehicleCatalog></CatalogLocations>
<RoadNetwork><LogicFile filepath="road.xodr"/><SceneGraphFile filepath="none.osgb"/></RoadNetwork>
<Entities><ScenarioObject name="Ego">{CAR}</ScenarioObject>
<ScenarioObject name="Other">{CAR}</ScenarioObject></Entities><Storyboard><Init><Actions>
{init("Ego", '<LanePosition roadId="1" laneId="-2" s="50"/>', "${$Kph / 3.6}")}
{init("Other", position, 5)}
</Actions></Init><Story name="s"><Act name="a"><ManeuverGroup name="g">
<Actors><EntityRef entityRef="Other"/></Actors><Maneuver name="m">{events}</Maneuver>
</ManeuverGroup></Act></Story>{trigger(after(8), "StopTrigger")}</Storyboard></OpenSCENARIO>"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "cars").mkdir()
    (tmp_path / "cars" / "cars.xosc").write_text(CATALOG)
    (tmp_path / "road.xodr").write_text(ROAD)

    def write(text, name="mine.xosc"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def play(path, policy="constant-velocity"):
    """Return everyone's x, y, heading and speed [ticks + 1, actors, 4], and the last step."""
    plain = {"sim.traffic.conditioning": "safe", "sim.car.pedal_lag": 0, "sim.car.top_speed": 60}
    sim = hairpin.make_simulator(
        "town", path, 1, overrides=plain | {"sim.traffic.speed_limit": None}
    )
    driver, step, history = hairpin.load_policy(f"builtin:{policy}"), sim.reset(0), []
    driver.bind(sim)

    def note():
        users = sim.view(0).road_users()
        history.append(np.column_stack([users.positions, users.headings, users.speeds]))

    note()
    sim.before_restart = note
    while not (step := sim.step(driver.act(step.obs))).ended[0]:
        pass
    return np.array(history), step


@pytest.mark.parametrize(
    ("position", "x", "y", "onward"),
    [
        (AHEAD, 101.5, -2, 1),
        ('<LanePosition roadId="1" laneId="1" s="100" offset="0.5"/>', 98.5, 2.5, -1),
        ('<RoadPosition roadId="1" s="100" t="1"/>', 101.5, 1, 1),
        (f'<WorldPosition x="100" y="3" h="{math.pi}"/>', 98.5, 3, -1),
        ('<RelativeLanePosition entityRef="Ego" dLane="2" ds="30"/>', 78.5, 2, -1),
        ('<RelativeObjectPosition entityRef="Ego" dx="-20" dy="4"/>', 31.5, -2, 1),
        ('<RelativeRoadPosition entityRef="Ego" ds="10" dt="3.5"/>', 61.5, -2.5, 1),
    ],
)
def test_a_position_is_that_of_the_rear_axle(write, position, x, y, onward):
    seen, step = play(write(xosc(position)))
    np.testing.assert_allclose(seen[0, :, :2], [[51.5, -6], [x, y]], atol=1e-3)
    assert seen[80, 1, :2] == pytest.approx([x + 40 * onward, y], abs=1e-2)
    assert (len(seen), step.events["success"][0]) == (81, True)


def test_a_cut_in_starts_at_its_time_to_collision_and_is_hit_on_time(write):
    condition = (
        '<TriggeringEntities triggeringEntitiesRule="any"><EntityRef entityRef="Ego"/>'
        '</TriggeringEntities><EntityCondition><TimeToCollisionCondition value="3.05"'
        ' rule="lessThan" freespace="true" coordinateSystem="road"'
        ' relativeDistanceType="longitudinal">'
        + nested("TimeToCollisionConditionTarget", '<EntityRef entityRef="Other"/>')
        + "</TimeToCollisionCondition></EntityCondition>"
    )
    change = '<LaneChangeActionDynamics dynamicsShape="linear" dynamicsDimension="time" value="2"/>'
    change += nested("LaneChangeTarget", '<AbsoluteTargetLane value="-2"/>')
    start = trigger(nested("ByEntityCondition", condition))
    events = event(nested("LateralAction/LaneChangeAction", change), start)
    seen, step = play(write(xosc(AHEAD.replace("100", "80"), events)))
    # The gap of 25 m closes at 5 m/s, so the change runs from 2 s to 4 s.
    axle = seen[:, 1, 1] - 1.5 * np.sin(seen[:, 1, 2])
    assert axle[[20, 30, 40]] == pytest.approx([-2, -4, -6], abs=1e-2)
    # It goes 4 m sideways in those 10 m, and so only √84 m onwards.
    assert step.totals["seconds"][0] == pytest.approx(5 - (10 - 84**0.5) / 5, abs=0.1)
    assert step.events["collision"][0]


def test_events_override_and_wait_for_each_other(write):
    ended = '<StoryboardElementStateCondition storyboardElementType="event" storyboardElementRef="m::brake" state="endTransition"/>'  # noqa: E501
    by_rate = 'dynamicsShape="linear" dynamicsDimension="rate" value="{}"'
    events = event(speed(30, by_rate.format(2)), name="go")
    events += event(speed(1, by_rate.format(-4)), trigger(after(2)), "brake", "override")
    late = 'delay="1.5" conditionEdge="rising"'
    events += event(speed(7), trigger(nested("ByValueCondition", ended), timing=late))
    seen, _ = play(write(xosc(events=events)))
    assert seen[[20, 30, 40, 54, 55], 1, 3] == pytest.approx([9, 5, 1, 1, 7], abs=1e-3)


def test_a_timed_trajectory_and_a_lane_offset(write):
    corners = (1, 105, -2), (3, 125, -2), (4, 125, 8)
    vertices = "".join(
        f'<Vertex time="{t}">'
        + nested("Position", f'<WorldPosition x="{x}" y="{y}"/>')
        + "</Vertex>"
        for t, x, y in corners
    )
    timing = nested("TimeReference", '<Timing domainAbsoluteRelative="absolute" scale="1"/>')
    follow = nested("Trajectory/Shape/Polyline", vertices) + timing
    events = event(nested("RoutingAction/FollowTrajectoryAction", follow), trigger(after(1)))
    seen, _ = play(write(xosc(events=events)))
    np.testing.assert_allclose(seen[[20, 35], 1, :2], [[116.5, -2], [125, 4.5]], atol=1e-2)

    shift = '<LaneOffsetActionDynamics dynamicsShape="cubic" maxLateralAcc="1.5"/>'
    shift += nested("LaneOffsetTarget", '<AbsoluteTargetLaneOffset value="1"/>')
    seen, _ = play(write(xosc(events=event(nested("LateralAction/LaneOffsetAction", shift)))))
    axle = seen[:, 1, 1] - 1.5 * np.sin(seen[:, 1, 2])
    assert axle[[10, 20]] == pytest.approx([-1.5, -1], abs=1e-2)  # it takes √(6 / 1.5) s


def test_a_distribution_gives_each_variation_that_its_constraints_allow(write):
    write(xosc())
    steps = '<DistributionRange stepWidth="36"><Range lowerLimit="36" upperLimit="108"/></DistributionRange>'  # noqa: E501
    single = f'<DeterministicSingleParameterDistribution parameterName="Kph">{steps}</DeterministicSingleParameterDistribution>'  # noqa: E501
    uniform = nested("UniformDistribution", '<Range lowerLimit="18" upperLimit="36"/>')
    drawn = f'<Stochastic numberOfTestRuns="9"><StochasticDistribution parameterName="Kph">{uniform}</StochasticDistribution></Stochastic>'  # noqa: E501

    def speeds(kind):
        text = '<ScenarioFile filepath="mine.xosc"/>' + kind
        path = write(nested("OpenSCENARIO/ParameterValueDistribution", text), "set.xosc")
        return [scene.scenario.ego.speed for scene in hairpin.load_scenes(path)]

    assert speeds(nested("Deterministic", single)) == [10, 20]
    assert len({speed for speed in speeds(drawn) if 5 <= speed <= 10}) == 9


def test_a_folder_gives_its_scenarios_and_the_ego_can_be_named(write, caplog):
    (scene,) = hairpin.load_scenes(write(xosc()).parent, ReaderSettings(ego="Other"))
    assert (scene.scenario.ego.speed, list(scene.scenario.actors)) == (5, ["Ego"])
    assert not caplog.records


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (AHEAD, '<GeoPosition latitude="1"/>', "<GeoPosition> in line 10 is not supported"),
        (
            "</Maneuver>",
            event("<SynchronizeAction/>") + "</Maneuver>",
            "<SynchronizeAction> in line 12",
        ),
        (
            f'"Other">{CAR}',
            f'"Other">{CAR}<ObjectController/>',
            "<ObjectController> in line 8 is not",
        ),
        ('laneId="-1"', 'laneId="-5"', "<LanePosition> in line 10: road 1 has no lane -5"),
        ("$Kph /", "$Mph /", "line 9: the parameter 'Mph' is not declared"),
        ("$Kph /", "__import__('os') /", "is not an expression of OpenSCENARIO"),
        ('value="36"', 'value="120"', "line 2 does not allow the value 120"),
        ('"Ego"', '"Hero"', "has no 'Ego' to drive. Name another with --maps.ego"),
        ('revMinor="2"', 'revMinor="4"', "<FileHeader> in line 1 is not supported"),
        ("<OpenSCENARIO>", '<!DOCTYPE a [<!ENTITY b "c">]><OpenSCENARIO>', "never expanded"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(write, old, new, message):
    with pytest.raises(InputError, match=rf"mine\.xosc: .*{message}"):
        hairpin.load_scenes(write(xosc().replace(old, new)))


@pytest.mark.parametrize(
    "limit",
    [
        Limit.SCENARIO_MB,
        Limit.SCENARIO_ELEMENTS,
        Limit.CATALOGS,
        Limit.ALTERNATIVES,
        Limit.VARIATIONS,
    ],
)
def test_a_file_past_a_limit_is_refused(write, limit):
    either = '<EntityRef entityRef="Ego"/><EntityRef entityRef="Other"/>'
    either = f'<TriggeringEntities triggeringEntitiesRule="any">{either}</TriggeringEntities>'
    fast = nested("EntityCondition", '<SpeedCondition value="9" rule="greaterThan"/>')
    condition = f'<Condition delay="0" conditionEdge="none">{nested("ByEntityCondition", either + fast)}</Condition>'  # noqa: E501
    runs = '<ScenarioFile filepath="mine.xosc"/><Stochastic numberOfTestRuns="1001"/>'
    texts = {
        Limit.SCENARIO_MB: xosc() + " " * 17_000_000,
        Limit.SCENARIO_ELEMENTS: xosc().replace(
            "<Actors>", "<Actors>" + '<EntityRef entityRef="Other"/>' * 200_001
        ),
        Limit.ALTERNATIVES: xosc(
            events=event(speed(1), nested("StartTrigger/ConditionGroup", condition * 10))
        ),
        Limit.VARIATIONS: nested("OpenSCENARIO/ParameterValueDistribution", runs),
    }
    write(xosc())
    path = write(texts.get(limit, xosc()), "large.xosc")
    for number in range(201 * (limit is Limit.CATALOGS)):
        (path.parent / "cars" / f"{number}.xosc").touch()
    with pytest.raises(InputError, match="over the limit of {:,} {}".format(*limit.value)):
        hairpin.load_scenes(path)


def test_expressions():
    known = {"a": "2", "in": "-7.5", "yes": "true"}.__getitem__
    assert evaluate("-$a * (1 + 3) % 5 + pow($a, 3) / 16", known) == -2.5
    assert evaluate("round($in) + round(2.5) + sqrt(max($a, 9))", known) == -2
    assert evaluate("not $yes or $yes and true", known) == 1
    for bad in ("1 / 0", "9 ** 9 ** 9", "a.b", "pow(9, 999)", "(" * 400 + "1" + ")" * 400, ""):
        with pytest.raises(InputError):
            evaluate(bad, known)


def test_esminis_files_run_and_trailers_are_refused(data):
    folder = data / "openscenario" / "xosc"
    # The gap of 15 m closes at 3 m/s, so the time to collision is under 2.85 s after 2.15 s.
    seen, step = play(folder / "alks_cut-in.xosc")
    assert np.flatnonzero(np.diff(seen[:, 1, 1]) < -1e-3)[0] / 10 == pytest.approx(2.15, abs=0.1)
    assert step.totals["seconds"][0] == pytest.approx(5, abs=0.1)
    # The lead comes within 1 m of s = 96 at 2.25 s. The ego's nose, at 33.92, hits the box at 134.
    seen, step = play(folder / "alks_cut-out.xosc")
    assert np.flatnonzero(np.diff(seen[:, 1, 1]) > 1e-3)[0] / 10 == pytest.approx(2.25, abs=0.1)
    assert step.totals["seconds"][0] == pytest.approx(5.0, abs=0.11)
    # The ego's nose, at 35.92, reaches the pedestrian's side, at 109.75, at 16 m/s.
    seen, step = play(folder / "alks_pedestrian.xosc")
    assert seen[40, 1, :2] == pytest.approx([110, -4 + 1.9 + 0.06], abs=0.11)
    assert step.totals["seconds"][0] == pytest.approx(4.61, abs=0.1)
    for name in ("cut-in", "highway_merge", "pedestrian"):
        assert play(folder / f"{name}.xosc", "careful")[1].events["success"][0], name
    assert len(hairpin.load_scenes(folder / "cut-in_parameter_set.xosc")) == 12
    with pytest.raises(InputError, match=r"<Trailer> in line \d+ of VehicleCatalog\.xosc is not"):
        hairpin.load_scenes(folder / "trailers.xosc")
