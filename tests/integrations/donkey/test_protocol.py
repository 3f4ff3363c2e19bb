import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hairpin.integrations.donkey import protocol
from hairpin.integrations.donkey.protocol import MessageReader, ProtocolError

CONTROL = b'{"msg_type": "control", "steering": "1e-05"}'
MESSAGES = [
    {"msg_type": "car_config", "car_name": 'é}{"\\ 1,5 {'},
    {"lidar": [{"d": 1.5}, {"d": 2}], "msg_type": "telemetry"},
    {"msg_type": "reset_car"},
]


def read(*chunks, longest=1000):
    dropped = []
    reader = MessageReader(longest, dropped.append)
    return [message for chunk in chunks for message in reader.feed(chunk)], dropped


@settings(deadline=None)
@given(st.lists(st.integers(0, 160)), st.sampled_from(["", "\n", " \r\n"]))
def test_messages_survive_any_splitting_and_joining(cuts, gap):
    stream = gap.join(json.dumps(each, ensure_ascii=False) for each in MESSAGES).encode()
    bounds = [0, *sorted(cuts), len(stream)]
    chunks = [stream[start:end] for start, end in itertools.pairwise(bounds)]
    assert read(*chunks) == (MESSAGES, [])


def test_comma_decimals_are_repaired_outside_strings():
    line = b'{"msg_type":"t","speed":1,5,"cte":-0,25,"a":1,5E+05,"n":3,"hit":"1,2","l":[{"d":2,5}]}'
    expected = {"speed": 1.5, "cte": -0.25, "a": 150000, "n": 3, "hit": "1,2", "l": [{"d": 2.5}]}
    assert read(line) == ([{"msg_type": "t"} | expected], [])


@pytest.mark.parametrize(
    "bad",
    [b"hello", b"}", b"{]}", b"{}", b'{"msg_type": 3}', b'{"msg_type": "con', b'{"\xff":1}', b"{{"],
)
def test_a_bad_piece_is_dropped_and_the_next_message_read(bad):
    messages, dropped = read(CONTROL + bad, CONTROL)
    assert (messages, len(dropped)) == ([json.loads(CONTROL)] * 2, 1)


def test_deep_nesting_is_dropped():
    assert read(b'{"a":' + b"[" * 5000 + b"}", longest=10_000)[1] == ["a message is not valid JSON"]


@pytest.mark.parametrize("end", [b"", b'"}'])
def test_a_message_over_the_limit_ends_the_stream(end):
    with pytest.raises(ProtocolError, match="limit of 1000 bytes"):
        read(b'{"msg_type": "' + b"x" * 1000 + end)


def test_requests_suit_unity_and_replies_suit_gym_donkeycar():
    assert protocol.control(np.float32(0.5), 1) == (
        b'{"msg_type":"control","steering":"-0.5","throttle":"1","brake":"0.0"}'
    )
    line = protocol.reply("scene_names", scene_names=["Nürburg"], cte=np.float32(0.5))
    assert line.isascii()
    assert line.endswith(b"}\n")
    assert json.loads(line) == {"msg_type": "scene_names", "scene_names": ["Nürburg"], "cte": 0.5}


def test_numbers_may_be_quoted_but_must_be_finite():
    assert [protocol.number({"a": each}, "a") for each in ("1,5", "1e-05", 2)] == [1.5, 1e-5, 2]
    assert protocol.number({}, "a", 3) == 3
    for bad in ("nan", "inf", math.nan, "", [], None, 10**400):
        with pytest.raises(ProtocolError, match="a is"):
            protocol.number({"a": bad}, "a")


def test_frames_and_signs():
    assert [protocol.yaw_of(heading) for heading in (math.pi / 2, 0, math.pi)] == [0, 90, 270]
    assert protocol.heading_of(90) == 0
    assert protocol.cte_of(0.2) == -1.6
    east = protocol.pose_fields(1, 2, 0)
    assert (east["pos_x"], east["pos_z"], east["Qy"]) == pytest.approx((8, 16, 0.5**0.5))
    assert protocol.pose_of(protocol.pose_fields(1, 2, -2.5)) == pytest.approx((1, 2, -2.5))
    assert protocol.pose_of({"pos_x": "8", "pos_z": "0"}) == pytest.approx((1, 0, math.pi / 2))
