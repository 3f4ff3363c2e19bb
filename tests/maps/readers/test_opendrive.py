"""Known answers on small hand-written OpenDRIVE files."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import fresnel

from hairpin.errors import InputError
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.scene import LaneKind, MarkingKind

from ..opendrive_writers import (
    LIGHT,
    ONE_WAY,
    TWO_WAY,
    WIDTH,
    controller,
    crossroads,
    document,
    lane,
    link,
    polyline,
    road,
    section,
)


def read(*parts):
    return read_opendrive("test", document(*parts).encode())


ON_THE_LINE = '<laneOffset s="0" a="2"/>' + ONE_WAY  # the lane's centre is the reference line


def test_lanes_run_with_their_traffic_and_the_centre_lane_is_not_one():
    scene = read(road(lanes=TWO_WAY))
    right, left = scene.lanes
    assert (scene.name, scene.format) == ("test", "opendrive")
    assert right.centre[[0, -1]].tolist() == [[0, -2], [50, -2]]
    assert left.centre[[0, -1]].tolist() == [[50, 2], [0, 2]]
    assert right.left_width == pytest.approx(2)
    assert right.neighbours == ()


def test_left_hand_traffic_reverses_the_lanes():
    right, left = read(road(lanes=TWO_WAY, rule="LHT")).lanes
    assert right.centre[0].tolist() == [50, -2]
    assert left.centre[0].tolist() == [0, 2]


def test_arc():
    centre = read(road(shape='<arc curvature="0.1"/>', length=5 * np.pi)).lanes[0].centre
    assert np.linalg.norm(centre - [0, 10], axis=1) == pytest.approx(12, abs=1e-3)
    assert centre[-1] == pytest.approx([12, 10])
    assert np.linalg.norm(np.diff(centre, axis=0), axis=1).max() <= 1


def test_spiral_ends_where_the_fresnel_integrals_say():
    scene = read(road(shape='<spiral curvStart="0" curvEnd="0.05"/>', lanes=ON_THE_LINE))
    scale = np.sqrt(np.pi * 50 / 0.05)
    y, x = fresnel(50 / scale)
    assert scene.lanes[0].centre[-1] == pytest.approx([scale * x, scale * y], abs=1e-3)


@pytest.mark.parametrize("form", ["poly3", "normalized", "default", "arcLength"])
def test_every_form_of_cubic_draws_the_same_parabola(form):
    length = quad(lambda u: np.hypot(1, 0.04 * u), 0, 40)[0]
    unit = 40 / length if form == "arcLength" else 40
    p_range = "" if form == "default" else f'pRange="{form}"'
    shape = (
        f'<paramPoly3 aU="0" bU="{unit}" cU="0" dU="0" aV="0" bV="0" cV="{0.02 * unit**2}" '
        f'dV="0" {p_range}/>'
    )
    if form == "poly3":
        shape = '<poly3 a="0" b="0" c="0.02" d="0"/>'
    x, y = read(road(shape=shape, length=length, lanes=ON_THE_LINE)).lanes[0].centre.T
    assert y == pytest.approx(0.02 * x**2, abs=1e-3)
    assert x[-1] == pytest.approx(40, abs=1e-3)


def test_offset_width_and_elevation_records():
    widening = '<width sOffset="0" a="3"/><width sOffset="20" a="3" b="0.05"/>'
    lanes = '<laneOffset s="0" a="1" c="0.001"/>' + section(lane(-1, widening))
    hill = '<elevationProfile><elevation s="0" a="2" d="0.00001"/></elevationProfile>'
    (built,) = read(road(lanes=lanes, extra=hill)).lanes
    x, y = built.centre.T
    width = 3 + 0.05 * np.maximum(x - 20, 0)
    assert built.left_width + built.right_width == pytest.approx(width, abs=1e-4)
    assert y == pytest.approx(1 + 0.001 * x**2 - width / 2, abs=1e-4)
    assert built.elevation == pytest.approx(2 + 1e-5 * x**3, abs=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_border_records_of_either_sign(sign):
    lanes = [lane(-i, f'<border sOffset="0" a="{sign * t}"/>') for i, t in [(1, 3), (2, 7)]]
    outer, inner = read(road(lanes=section(*lanes))).lanes
    assert (inner.centre[0, 1], outer.centre[0, 1]) == (-1.5, -5)
    assert (outer.neighbours, inner.neighbours) == ((1,), (0,))


def test_links_pass_through_a_section_of_no_length():
    lanes = "".join(section(lane(-1, after=-1), s=s) for s in (0, 20, 20 + 1e-9))
    first, second = read(road(lanes=lanes)).lanes
    assert (first.successors, second.successors) == ((1,), ())
    assert (first.length, second.length) == pytest.approx((20, 30))


def test_roads_joined_end_to_end_by_a_link_stated_once():
    lanes = section(lane(1, after=-1), lane(-1, after=1))
    scene = read(
        road(1, lanes=lanes, extra=link("successor", 2, "end")),
        road(2, lanes=TWO_WAY, at=(100, 0, np.pi)),
    )
    assert [lane.successors for lane in scene.lanes] == [(3,), (), (1,), ()]
    assert len(scene.edges) == 1


def test_a_link_between_lanes_that_do_not_meet_is_left_out_with_a_notice():
    first = road(1, lanes=section(lane(-1, after=-1)), extra=link("successor", 2, "start"))
    scene = read(first, road(2, at=(50, 3, 0)))
    assert scene.lanes[0].successors == ()
    assert "Links left out" in scene.notices[0]


def steps_of(lane):
    return np.diff(lane.centre @ [1, 1j])


@pytest.mark.parametrize(("pieces", "turn"), [(4, -np.pi / 10), (4, np.pi / 10), (0, np.pi / 2)])
def test_a_bend_of_straight_pieces_is_rounded(pieces, turn):
    wide = '<width sOffset="0" a="7"/>'
    lanes = section(lane(1, wide), lane(-1, wide))
    text, end = polyline([80, *[4.5] * pieces, 80], turn, lanes)
    scene = read(text)
    for built in scene.lanes:
        steps = steps_of(built)
        assert (np.abs(np.angle(steps[1:] / steps[:-1])) / np.abs(steps[1:])).max() < 1 / 5
    right, left = (built.centre @ [1, 1j] for built in scene.lanes)
    assert (right[0], (right[-1] + left[0]) / 2) == pytest.approx((-3.5j, end))
    assert np.abs(right - left[::-1]) == pytest.approx(7)


def test_slight_corners_are_left_as_the_file_has_them():
    (built,) = read(polyline([30, 30], 0.05, ON_THE_LINE)[0]).lanes
    assert not built.centre[built.centre[:, 0] <= 30, 1].any()


def test_a_lane_makes_no_loop_inside_an_arc_that_is_too_tight():
    arc = f'<geometry s="20" x="20" y="0" hdg="0" length="{np.pi / 2}"><arc curvature="-1"/>'
    last = f'<geometry s="{20 + np.pi / 2}" x="21" y="-1" hdg="{-np.pi / 2}" length="20"><line/>'
    text = road(length=20).replace("</planView>", f"{arc}</geometry>{last}</geometry></planView>")
    (built,) = read(text.replace('length="20"', f'length="{40 + np.pi / 2}"', 1)).lanes
    assert (steps_of(built).real > -1e-6).all()
    assert (steps_of(built).imag < 1e-6).all()
    assert built.length == pytest.approx(38, abs=1)


def test_a_gap_between_geometries_is_bridged_with_a_notice():
    text = polyline([20, 20], 0, ONE_WAY)[0].replace('x="20.0"', 'x="28"')
    scene = read(text)
    assert scene.length == pytest.approx(48)
    assert "do not join up" in scene.notices[0]


@pytest.mark.parametrize(("own", "other"), [("successor", "start"), ("predecessor", "end")])
def test_a_link_that_names_the_wrong_end_joins_the_ends_that_touch(own, other):
    lanes = section(lane(-1, **{"after" if own == "successor" else "before": 1}))
    first = road(1, lanes=lanes, extra=link(own, 2, other))
    scene = read(first, road(2, lanes=TWO_WAY, at=(100, 0, np.pi)))
    assert [lane.successors for lane in scene.lanes] == [(2,), (), ()]
    assert scene.notices == ()


def test_a_connection_that_names_the_wrong_end_still_enters_the_junction():
    scene = read(crossroads().replace('contactPoint="start"', 'contactPoint="end"'))
    assert [lane.successors for lane in scene.lanes] == [(1,), (), (3,), (), (5,), ()]
    assert scene.notices == ()


@pytest.mark.parametrize("at", [(52, 0, 0), (48, 0.5, 0.2), (50, 1.9, 0)])
def test_a_link_holds_across_a_small_gap_which_is_paved(at):
    first = road(1, lanes=section(lane(-1, after=-1)), extra=link("successor", 2, "start"))
    scene = read(first, road(2, at=at))
    assert (scene.lanes[0].successors, len(scene.edges), scene.notices) == ((1,), 1, ())


@pytest.mark.parametrize(("heading", "height", "linked"), [(0, 0, 1), (0, 6, 0), (np.pi / 2, 0, 0)])
def test_a_dead_end_is_linked_to_a_lane_that_goes_on_from_it(heading, height, linked):
    level = f'<elevationProfile><elevation s="0" a="{height}"/></elevationProfile>'
    onward = road(2, at=(50, 0, heading), lanes=ON_THE_LINE, extra=level)
    scene = read(road(1, lanes=ON_THE_LINE), onward)
    assert scene.lanes[0].successors == (1,) * linked
    assert ["Links added" in notice for notice in scene.notices] == [True] * linked


@pytest.mark.parametrize("kind", ["1.000.001", "1.000.011", "1,000,001", "", "-1", "trafficLight"])
def test_a_light_is_known_by_any_spelling_of_its_type(kind):
    light = f'<signal id="7" s="30" dynamic="yes" orientation="+" type="{kind}"/>'
    scene = read(road(extra=f"<signals>{light}</signals>"))
    assert [(signal.lane, signal.station) for signal in scene.signals] == [(0, pytest.approx(30))]
    assert scene.notices == ()


@pytest.mark.parametrize(("kind", "notices"), [("1.000.002", 0), ("4711", 1)])
def test_a_changing_signal_of_unknown_type_is_not_left_out_silently(kind, notices):
    scene = read(
        road(extra=f'<signals><signal id="7" s="3" dynamic="yes" type="{kind}"/></signals>')
    )
    assert (scene.signals, len(scene.notices)) == ((), notices)


@pytest.mark.parametrize(
    "content",
    [
        f'<!-- A note. -->\n<?xml version="1.0"?>\n{document(road())}',
        document("<!-- roads -- all of them --->", road()),
        document('<header name="A & B &amp; C"><![CDATA[ & <!-- ]]></header>', road()),
    ],
)
def test_xml_that_carla_tolerates_is_read(content):
    assert read_opendrive("test", content.encode()).length == pytest.approx(50)


def test_direct_junction():
    scene = read(
        road(1, lanes=TWO_WAY, extra=link("successor", 9)),
        road(2, lanes=TWO_WAY, at=(50, 0, 0), extra=link("predecessor", 9)),
        '<junction id="9" type="direct"><connection incomingRoad="1" linkedRoad="2" '
        'contactPoint="start"><laneLink from="-1" to="-1"/><laneLink from="1" to="1"/>'
        "</connection></junction>",
    )
    assert [lane.successors for lane in scene.lanes] == [(2,), (), (), (1,)]


def test_connecting_lanes_belong_to_their_junction_and_inherit_the_speed_limit():
    approach, connector, *_ = read(crossroads(limit='<type s="0"><speed max="12"/></type>')).lanes
    assert (approach.successors, approach.junction, connector.junction) == ((1,), None, 0)
    assert connector.speed_limit == 12


@pytest.mark.parametrize(
    ("controllers", "phases"),
    [
        ("", [0, 1, 2]),
        (controller("a", 0, 2) + controller("b", 1), [0, 1, 0]),
        (controller("crossing roads too", 0, 1, 2), [0, 1, 0]),
        (controller("a", 0) + controller("b", 0, 2), [0, 1, 2]),
    ],
)
def test_phases(controllers, phases):
    signals = read(crossroads(on_approach=LIGHT, controllers=controllers)).signals
    assert [(s.lane, s.junction) for s in signals] == [(0, 0), (2, 0), (4, 0)]
    assert [s.station for s in signals] == pytest.approx([47] * 3)
    assert [s.phase for s in signals] == phases


def test_a_reference_inside_the_junction_stops_cars_before_it():
    pole = '<signal id="{}" type="1000001" s="9"><validity fromLane="0" toLane="0"/></signal>'
    reference = (
        '<signalReference id="{}" s="3" orientation="-"><validity fromLane="-1" toLane="-1"/>'
        "</signalReference>"
    )
    signals = read(crossroads(on_approach=pole, on_connector=reference)).signals
    assert [s.lane for s in signals] == [0, 2, 4]
    assert [s.station for s in signals] == pytest.approx([50] * 3)


def test_a_stop_sign_governs_the_direction_that_it_faces():
    signs = (
        '<signals><signal id="1" type="206" s="5" orientation="-"/>'
        '<signal id="2" type="1000002" s="5" orientation="+"/></signals>'
    )
    scene = read(road(lanes=TWO_WAY, extra=signs))
    assert [(sign.lane, sign.station) for sign in scene.stop_signs] == [(1, pytest.approx(45))]
    assert scene.signals == ()


@pytest.mark.parametrize(
    ("speed", "expected"),
    [
        ('max="36" unit="km/h"', 10),
        ('max="25" unit="mph"', 11.176),
        ('max="7"', 7),
        ('max="no limit"', None),
    ],
)
def test_a_lanes_speed_limit_overrides_the_roads(speed, expected):
    lanes = section(lane(1), lane(-1, f'{WIDTH}<speed sOffset="0" {speed}/>'))
    scene = read(road(lanes=lanes, extra='<type s="0"><speed max="30"/></type>'))
    assert [lane.speed_limit for lane in scene.lanes] == [pytest.approx(expected), 30]


def test_edges_take_in_shoulders_but_nothing_beyond_a_sidewalk():
    kinds = ["driving", "shoulder", "sidewalk", "parking"]
    scene = read(road(lanes=section(*(lane(-i, kind=k) for i, k in enumerate(kinds, 1)))))
    (edge,) = scene.edges
    assert [lane.kind for lane in scene.lanes] == [LaneKind.SIDEWALK, LaneKind.DRIVING]
    assert edge.points.min(axis=0) == pytest.approx([-3.25, -8.05], abs=0.01)
    assert edge.points.max(axis=0) == pytest.approx([53.25, 0.05], abs=0.01)


def test_road_marks():
    centre = '<roadMark sOffset="0" type="solid broken" color="yellow" width="0.1"/>'
    marks = "".join(
        f'<roadMark sOffset="{s}" type="{kind}"/>'
        for s, kind in [(0, "broken"), (10, "broken"), (30, "none")]
    )
    markings = read(road(lanes=section(lane(-1, WIDTH + marks), centre=centre))).markings
    assert [(m.kind, m.points[-1].tolist()) for m in markings] == [
        (MarkingKind.SOLID_YELLOW, [50, 0.1]),
        (MarkingKind.BROKEN_YELLOW, [50, -0.1]),
        (MarkingKind.BROKEN_WHITE, [30, -4]),
    ]


@pytest.mark.parametrize(
    "corners",
    [
        "",
        "".join(
            f'<cornerLocal u="{u}" v="{v}"/>'
            for u, v in [(-4, -1), (4, -1), (4, 1), (-4, 1), (-4, -1)]
        ),
        "".join(f'<cornerRoad s="{s}" t="{t}"/>' for s, t in [(11, -3), (11, 5), (9, 5), (9, -3)]),
    ],
    ids=["size", "local", "road"],
)
def test_crosswalk(corners):
    crosswalk = (
        f'<objects><object type="crosswalk" s="10" t="1" hdg="{np.pi / 2}" length="8" width="2">'
        f"<outline>{corners}</outline></object></objects>"
    )
    (found,) = read(road(extra=crosswalk)).crosswalks
    assert found.outline == pytest.approx(np.array([[11, -3], [11, 5], [9, 5], [9, -3]]))


def test_a_lane_type_may_be_in_any_case():
    assert read(road().replace('"driving"', '"Driving"')).length == pytest.approx(50)


def test_a_namespace_is_accepted():
    content = f'<OpenDRIVE xmlns="urn:opendrive">{road()}</OpenDRIVE>'
    assert read_opendrive("test", content.encode()).length == pytest.approx(50)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'<!DOCTYPE d [<!ENTITY a "aaaa">]><OpenDRIVE>&a;</OpenDRIVE>', "entities"),
        (b"<OpenDRIVE><road>", "malformed"),
        (b"<routes/>", "<routes>, not <OpenDRIVE>"),
        (b"<OpenDRIVE/>", "no driving lanes"),
    ],
)
def test_foreign_xml_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read_opendrive("test", content)


BAD_ROADS = {
    "road 1: <road> has length='1,5'": road(length="1,5"),
    "<geometry> has x='nan'": road(at=("nan", 0, 0)),
    "<arc> lacks its attribute 'curvature'": road(shape="<arc/>"),
    "not a whole number": road(lanes=section(lane(1.5))),
    "none of line, arc": road(shape="<nurbs/>"),
    "negative": road(length=-5),
    "2,000 km of lanes": road(length=1e12),
    "<planView> is NaN, infinite or absurdly large": road(at=(1e30, 0, 0)),
    "to the side": road(lanes=section(lane(-1, '<width sOffset="0" a="1e9"/>'))),
    "do not join up": road(shape='<poly3 a="0" b="0" c="0" d="0"/>').replace(
        "</planView>",
        '<geometry s="50" x="900" y="0" hdg="0" length="1"><line/></geometry></planView>',
    ),
    "no <laneSection>": road(lanes=""),
    "on top of each other": road(shape='<arc curvature="5e7"/>'),
    "same id": road() * 2,
    "speed unit 'knots'": road(extra='<type s="0"><speed max="5" unit="knots"/></type>'),
}


@pytest.mark.parametrize("cause", BAD_ROADS)
def test_a_bad_road_is_refused_with_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        read(BAD_ROADS[cause])
