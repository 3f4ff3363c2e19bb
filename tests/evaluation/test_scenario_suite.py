from contextlib import closing

import hairpin
from hairpin.config.loading import apply_overrides
from hairpin.evaluation.replay import find_difference
from hairpin.evaluation.scenes import scenes_of
from hairpin.loading.environments import make_environment
from hairpin.runs.records import read_settings


def test_a_careful_driver_passes_the_library_and_blind_ones_do_not():
    def successes(policy):
        result = hairpin.evaluate(f"builtin:{policy}", suite="scenarios", episodes=120)
        return [each.outcomes.get("success", 0) / each.episodes for each in result.per_map]

    careful, blind = successes("careful"), successes("constant-velocity")
    assert len(careful) >= 12
    assert min(careful) >= 7 / 8
    assert sum(careful) / len(careful) >= 0.97
    assert max(blind) < 1
    assert sum(blind) / len(blind) < 0.35
    assert max(successes("stationary")) == 0


def test_failures_that_no_driver_avoids_are_set_apart_and_still_replay(tmp_path):
    # From 14 m/s a car needs 11 m to stop, and this lane leaves no room to swerve.
    wall = {"ahead": {"choice": [10, 40]}, "width": 4}
    scenario = hairpin.Scenario(ego={"speed": 14}, actors={"wall": wall}, success={"progress": 0})
    scenario.save(path := tmp_path / "wall.toml")
    records = tmp_path / "records.jsonl"
    result = hairpin.evaluate("builtin:constant-velocity", maps=path, episodes=12, records=records)
    early = [each for each in result.records if each.totals["seconds"] < 1]
    assert 0 < len(early) < 12
    assert {(each.outcome, each.success) for each in early} == {("unavoidable", None)}
    assert result.outcomes["collision"] == 12 - len(early)
    assert result.metrics["unavoidable"].mean == len(early) / 12
    assert hairpin.evaluate("builtin:careful", maps=path, episodes=12).metrics["success"].mean == 1

    config = apply_overrides(read_settings(records), {"steps": 1})
    with closing(make_environment(config, scenes_of(early, config), 1)) as env:
        assert [find_difference(env, [each]) for each in result.records] == [None] * 12
