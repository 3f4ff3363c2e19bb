import gzip
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.evaluation import wosac
from hairpin.evaluation.wosac.submission import is_submission


def field(number, content):
    """A length-delimited protobuf field, written without the library."""
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def agent(id, steps=80, heading=0.5):
    axes = enumerate([id, 2, 3, heading], start=2)
    packed = b"".join(field(n, np.full(steps, value, "<f4").tobytes()) for n, value in axes)
    return field(1, packed + bytes([6 << 3, id]))


AGENTS, ENDING = agent(7) + agent(25) + agent(40), b"\x10\x01"


def scenario(name=b"street", first=AGENTS, last=AGENTS, count=32):
    return field(1, field(1, name) + field(2, first) * (count - 1) + field(2, last))


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (tmp_path / "rollouts.dat").write_bytes(content)
        return tmp_path / "rollouts.dat"

    return saved


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_agents_are_read_by_id_in_any_order(saved, pack):
    shuffled = scenario(b"other", last=agent(40) + agent(7) + agent(25))
    path = saved(pack(scenario() + shuffled + ENDING + field(4, b"a method")))
    assert is_submission(path)
    first, second = wosac.read_submission(path)
    assert (first.scenario, second.scenario) == ("street", "other")
    assert second.agent_ids.tolist() == [7, 25, 40]
    assert (second.poses == [[[id, 2, 3, 0.5]] for id in (7, 25, 40)]).all()


def test_writing_gives_the_same_bytes(saved, tmp_path):
    content = scenario() + scenario(b"other") + ENDING
    wosac.write_submission(tmp_path / "new" / "copy", iter(wosac.read_submission(saved(content))))
    assert (tmp_path / "new" / "copy").read_bytes() == content


def test_waymos_own_file_is_written_back_alike(data, tmp_path):
    original = data / "waymo/sim_agents/test_submission.binproto"
    wosac.write_submission(tmp_path / "copy", wosac.read_submission(original))
    assert original.read_bytes().startswith((tmp_path / "copy").read_bytes())
    others = [path for path in data.glob("waymo/**/*") if path != original]
    assert is_submission(original)
    assert not any(map(is_submission, others))


def test_a_written_file_scores_the_same(street, tmp_path):
    poses = np.random.default_rng(0).normal(0, 3, (32, 3, 80, 4))
    rollouts = wosac.Rollouts("street", [40, 7, 25], poses)
    wosac.write_submission(tmp_path / "file", [rollouts])
    [pair] = wosac.match_scenes(wosac.read_submission(tmp_path / "file"), [street])
    assert wosac.score_scene(*pair) == wosac.score_scene(street, rollouts)


@pytest.mark.parametrize("content", [b"", b"\n\n\nx,y\n1,2\n", b"PK\x03\x04", b"\x1f\x8b\x08\0"])
def test_other_files_are_not_submissions(saved, tmp_path, content):
    assert not is_submission(saved(content))
    assert not is_submission(tmp_path)
    assert not is_submission("builtin:log")


REFUSALS = {
    "not a sim-agents submission": b"x,y\n1,2\n",
    "truncated or corrupt": scenario()[:-100],
    "truncated, or its type": scenario(),
    "gzip file is truncated": gzip.compress(scenario() + ENDING)[:-20],
    "has 31 rollouts": scenario(count=31) + ENDING,
    "street is in the submission twice": scenario() * 2 + ENDING,
    "rollout 32 .* in agent 25": scenario(last=agent(7) + agent(40)) + ENDING,
    "agent 7 twice": scenario(first=agent(7) * 2, last=agent(7) * 2) + ENDING,
    "agent 7 has 79 steps of center_x": scenario(first=agent(7), last=agent(7, 79)) + ENDING,
    "rollout 32 .* agent 7 at step 11 is NaN": (
        scenario(first=agent(7), last=agent(7, heading=np.nan)) + ENDING
    ),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_file_is_refused_with_its_name_and_cause(saved, cause):
    with pytest.raises(InputError, match=rf"rollouts\.dat: .*{cause}"):
        wosac.read_submission(saved(REFUSALS[cause]))


READ_UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from hairpin.errors import InputError
from hairpin.evaluation.wosac import read_submission

taken = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 400_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        read_submission(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_a_crafted_file_is_refused_under_a_memory_cap(tmp_path):
    empty, start = field(1, b""), scenario()
    files = {
        "limit of 10,000,000 values": scenario(first=empty * 900_000),
        "limit of 10,000 logged objects": scenario(first=AGENTS, last=empty * 900_000),
        "has 0 steps": scenario(first=empty * 10_000, last=empty * 10_000),
        "has 0 rollouts": start + empty * 20_000_000,
        "fields besides": start + ENDING * 20_000_000,
        "64 MB for a scenario": start + b"\n\xff\xff\xff\xff\x07",
    }
    paths = [tmp_path / str(number) for number in range(len(files))]
    for path, content in zip(paths, files.values(), strict=True):
        path.write_bytes(gzip.compress(content + ENDING, 1))
    command = [sys.executable, "-c", READ_UNDER_A_CAP, *paths]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    for cause, line in zip(files, lines.splitlines(), strict=True):
        assert cause in line


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        wosac.read_submission(tmp_path / "absent")


def test_a_refused_write_leaves_the_old_file(street, saved):
    path, good = saved(b"old"), wosac.BASELINES["stationary"](street)
    for cause, submission in {
        "no rollouts": [],
        "twice": [good, good],
        "has 2 rollouts": [replace(good, poses=good.poses[:2])],
        "too large": [replace(good, agent_ids=good.agent_ids + 2**31)],
    }.items():
        with pytest.raises(InputError, match=cause):
            wosac.write_submission(path, submission)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_scenes_are_matched_by_scenario_id(street, saved, caplog):
    submission = list(wosac.read_submission(saved(scenario(b"abc") + ENDING)))
    named = street.replace(log=replace(street.log, scenario_id="abc"))
    assert wosac.match_scenes(submission, [street, named, named]) == [(named, submission[0])]
    assert "no rollouts for 1 of the scenes" in caplog.text
    with pytest.raises(InputError, match=r"lack 1 of the submission's 1 scenario\(s\): abc"):
        wosac.match_scenes(submission, [street])
    with pytest.raises(InputError, match="different scenes for scenario abc"):
        wosac.match_scenes(submission, [named, named.replace(lanes=())])


def test_a_missing_agent_is_found_before_any_scoring(street, saved):
    submission = wosac.read_submission(saved(scenario(first=agent(7), last=agent(7)) + ENDING))
    with pytest.raises(InputError, match="lack agent 25, 40"):
        wosac.match_scenes(submission, [street])
