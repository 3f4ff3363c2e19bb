"""The report on real runs, read as text and driven in a browser."""

import json
import re
import shutil
from dataclasses import replace

import av
import pytest

import hairpin
from hairpin.cli import main
from hairpin.config.loading import apply_overrides, load_config
from hairpin.evaluation.stored import RECORDS, stored_evaluations
from hairpin.policy.checkpoint import saved_weights_sha256
from hairpin.policy.network import weights_sha256
from hairpin.render import video as videos
from hairpin.report import write as reporting
from hairpin.report.write import ends_with_video, video_settings, write_report
from hairpin.runs.folder import RunFolder
from hairpin.runs.records import write_records

NAME = """</script><img src=x onerror="document.title='ran'"><!-- {{ 7 * 7 }} & co"""
TINY = {"threads": 1, "background.mode": "off", "checkpoint.count": 2, "ppo.worlds": 8}
TINY |= {"validation.screen": 4, "validation.episodes": 4, "trackers.tensorboard": False}
RACE = TINY | {"sim.sensor": "vector", "sim.race.ticks": 100, "ppo.rollout_steps": 16}
RACE |= {"maps.generated": 2, "maps.generated_validation": 2, "maps.generated_test": 3}
RACE |= {"sim.car.acceleration": 0.1}  # whatever it learns, it stalls after 3 seconds
WITH_VIDEO = {"background.mode": "process"}


@pytest.fixture(scope="module")
def untested(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "untested"
    hairpin.train("race", out=folder, steps=512, overrides=RACE | {"trackers.report": False})
    write_report(folder)
    return folder


@pytest.fixture(scope="module")
def tested(untested):
    run = shutil.copytree(untested, untested.with_name("tested"))
    result = hairpin.evaluate(run, episodes=12)
    assert result.outcomes == {"stalled": 12}
    renamed = [replace(record, scene=NAME) for record in result.records]
    write_records(stored_evaluations(run)[0].folder / RECORDS, renamed)
    return run


@pytest.fixture(scope="module")
def cartpole(untested):
    folder = untested.with_name("cartpole")
    return hairpin.train("gym", env="CartPole-v1", out=folder, steps=1024, overrides=TINY).run


def copy_of(run, tmp_path):
    return shutil.copytree(run, tmp_path / run.name)


def read(page):
    text = page.read_text(encoding="utf-8")
    return text, json.loads(re.search(r'id="data">(.*?)</script>', text, re.DOTALL)[1])


def test_an_untested_run_shows_the_episodes_that_chose_its_checkpoint(untested):
    text, data = read(untested / "report.html")
    assert "Validation only" in text
    assert "<h2>Not tested</h2>" in text
    assert "in 0 of 4 episodes on 2 validation maps" in text
    assert text.count('class="card map"') == 2
    assert "hairpin train race" in text
    table, ranking = data["episodes"][0], json.loads((untested / "validation.json").read_text())
    best = next(row for row in ranking["checkpoints"] if row["steps"] == ranking["best"])
    returns = [row[table["columns"].index("Return")] for row in table["rows"]]
    assert sum(returns) / 4 == pytest.approx(best["return"], abs=0.01)


@pytest.mark.parametrize("damaged", ["validation.json", "validation/*.jsonl"])
def test_damaged_validation_is_named(untested, tmp_path, damaged):
    run = copy_of(untested, tmp_path)
    (file,) = run.glob(damaged)
    file.write_text("{broken\n")
    assert re.search(f'class="note">.*{file.name}', read(write_report(run))[0])


def test_a_failing_report_does_not_cost_the_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reporting, "render_page", lambda runs: 1 / 0)
    result = hairpin.train("race", out=tmp_path / "run", steps=128, overrides=RACE)
    assert (result.run / "best.safetensors").exists()
    assert "ZeroDivisionError" in caplog.text


def test_a_failing_video_does_not_cost_the_page(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reporting, "write_final_video", lambda results: 1 / 0)
    run = hairpin.train("race", out=tmp_path / "run", steps=128, overrides=RACE | WITH_VIDEO).run
    assert "without its video" in caplog.text
    assert "<h2>Fail</h2>" in read(run / "report.html")[0]


def test_a_run_ends_with_a_video_of_its_test_though_no_job_ever_ran(tmp_path, monkeypatch):
    shown, render_driving = [], videos.render_driving

    def watched(path, clips, scenes, sim, settings, policy):
        shown.extend([clips, weights_sha256(policy.network)])
        render_driving(path, clips, scenes, sim, settings, policy)

    monkeypatch.setattr(videos, "render_driving", watched)
    run = RunFolder(hairpin.train("race", out=tmp_path, steps=128, overrides=RACE | WITH_VIDEO).run)
    assert not (run.path / "background").exists()
    with av.open(str(run.path / "video.mp4")) as video:
        frames = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)]
    assert (len(frames), frames[0].shape) == (40 + 30, (360, 640))  # 2 s, and 1.5 s held
    assert frames[0].std() > 10
    (clips, weights), (test,) = shown, stored_evaluations(run.path)
    assert weights == saved_weights_sha256(run.best)
    maps, used = {clip.followed.fingerprint for clip in clips}, run.read_facts()["maps"]
    assert maps < {record.fingerprint for record in test.records}
    assert maps.isdisjoint(used["training"] + used["validation"])


@pytest.mark.parametrize(
    ("changes", "seconds", "tiles"),
    [
        ({}, 20, 4),
        ({"minutes": 1}, 7.5, 4),
        ({"steps": 9, "video": {"seconds": 5, "tiles": 2}}, 5, 2),
    ],
)
def test_the_video_is_in_proportion_to_the_run_unless_it_is_set(changes, seconds, tiles):
    settings = video_settings(load_config("race", changes))
    assert (settings.seconds, settings.tiles) == (seconds, tiles)


@pytest.mark.parametrize(
    ("setup", "changes", "has_video"),
    [
        *((name, {}, True) for name in ("race", "traffic", "town", "waypoints", "alphazero")),
        ("race", {"schedule.render.enabled": False}, False),
        ("race", {"background.mode": "off"}, False),
        ("gym", {"env.id": "CartPole-v1"}, False),
        ("gym", {"env.id": "CartPole-v1", "schedule.render.episodes": 1}, True),
    ],
)
def test_which_runs_end_with_a_video(setup, changes, has_video):
    assert ends_with_video(load_config(setup, changes)) == has_video


def test_the_end_of_a_run_replaces_no_foreign_file(untested, tmp_path, caplog):
    run = RunFolder(copy_of(untested, tmp_path))
    files = [run.path / "video.mp4", run.path / "report.html"]
    for file in files:
        file.write_text("Mine")
    reporting.write_final_report(run, apply_overrides(run.read_config(), WITH_VIDEO), ())
    assert [file.read_text() for file in files] == ["Mine", "Mine"]
    assert caplog.text.count("which would be lost") == 2


def test_a_report_replaces_only_a_report(untested, tmp_path, capsys):
    runs = [shutil.copytree(untested, tmp_path / (f"{n}&" * 80)) for n in range(9)]
    for run in runs:
        (run / "validation.json").unlink()
    page = write_report(runs, tmp_path / "page.html")  # whose title could be of any length
    assert write_report(runs[0], page) == page
    (runs[0] / "report.html").write_text("<!doctype html><title>Mine</title>")
    assert main(["report", str(runs[0])]) == 2
    assert "other than an earlier report" in capsys.readouterr().err
    assert (runs[0] / "report.html").read_text() == "<!doctype html><title>Mine</title>"


def test_a_run_in_progress(untested, tmp_path):
    for name in ("config.toml", "run.json"):
        shutil.copy(untested / name, tmp_path)
    assert "Nothing has been logged yet" in read(write_report(tmp_path))[0]
    first, second, *_ = (untested / "metrics.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "metrics.jsonl").write_text(first + second[:40])
    text, data = read(write_report(tmp_path))
    assert {tuple(line["x"]) for chart in data["charts"] for line in chart["lines"]} == {(128,)}
    assert "Still training" in text
    assert "No checkpoint has been validated" in text
    assert "is damaged" not in text


def test_traffic_has_goals_and_other_road_users(tmp_path):
    few = {"maps.generated": 1, "maps.generated_validation": 1, "training.variants": []}
    few |= {"trackers.report": False, "ppo.learning_rate": 1e-9}  # so that cars just roll on
    run = hairpin.train("traffic", out=tmp_path, steps=256, overrides=TINY | few).run
    text, data = read(write_report(run))
    assert re.search(r"of \d+ vehicles succeeded, in 4 episodes on 1 validation map", text)
    (stored,) = (run / "validation").iterdir()
    outcomes = {record.outcome for record in hairpin.read_records(stored)}
    assert "missed_goal" in outcomes
    assert "terminated" not in outcomes
    clips = data["episodes"][0]["clips"].values()
    assert min(len(clip["bodies"]) for clip in clips) > 1
    assert all(clip["goal"] and clip["traces"][0]["title"] == "Value" for clip in clips)


def test_a_gymnasium_run_has_intervals_and_no_maps(cartpole):
    text, _ = read(cartpole / "report.html")
    assert re.search(r"Return: [\d.]+ over 4 episodes\.", text)
    assert "no interval" not in text
    assert "<h2>Maps" not in text


@pytest.mark.parametrize(
    ("damaged", "remains"),
    [
        ("evaluations/*/summary.json", "Validation only"),
        ("evaluations/*/episodes.jsonl", "in 0 of 12 episodes"),
        ("best.safetensors", "Not tested"),
        ("metrics.jsonl", "in 0 of 12 episodes"),
    ],
)
def test_damage_is_named_and_the_rest_is_shown(tested, tmp_path, damaged, remains):
    run = copy_of(tested, tmp_path)
    (file,) = run.glob(damaged)
    file.write_text("{broken\n")
    text, _ = read(write_report(run))
    assert re.search(f'class="note">.*{file.name}', text)
    assert remains in text


def test_code_named_by_a_run_is_not_imported_unasked(untested, tmp_path):
    run = copy_of(untested, tmp_path)
    config, heading = run / "config.toml", "[sim.race.rewards.custom]\n"
    config.write_text(config.read_text().replace(heading, heading + '"absent:term" = 1.0\n'))
    assert "needs the code absent:term" in read(write_report(run))[0]


def test_the_command(tested, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    twin = copy_of(tested, tmp_path)
    assert main(["report", str(tested), str(twin), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["report"] == "report.html"
    assert len(set(read(tmp_path / "report.html")[1]["runs"])) == 2
    assert main(["report", str(twin), "absent"]) == 2
    assert "absent is not a run" in capsys.readouterr().err
    assert main(["report", str(twin), "--out", str(twin / "config.toml")]) == 2
    assert "must end in .html" in capsys.readouterr().err


@pytest.fixture(scope="module")
def report(tested, untested, cartpole):
    hairpin.evaluate(cartpole, episodes=3)
    facts = json.loads((tested / "run.json").read_text())
    del facts["checksum"]
    (tested / "run.json").write_text(json.dumps(facts | {"command": NAME}))
    return write_report([tested, untested, cartpole], tested.with_name("three.html"))


def test_in_a_browser_the_verdict_comes_first_and_runs_are_overlaid(page):
    verdict = page.locator(".verdict h2:visible")
    assert verdict.inner_text() == "Fail"
    assert verdict.bounding_box()["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    returns = page.locator(".chart", has_text="Return").first
    returns.locator("svg").hover()
    assert returns.locator(".series.validation").count() == 3
    assert "cartpole, validation at" in returns.locator(".tip").inner_text()
    page.get_by_text("All other curves").click()
    page.locator("#others svg").first.wait_for()

    assert page.locator(".command:visible").inner_text() == NAME
    assert page.locator("td.long:visible").first.text_content() == NAME
    assert page.locator("img").count() == 0

    page.get_by_role("button", name="cartpole").click()
    assert verdict.inner_text() == "No verdict"
    assert page.locator(".trace span:visible").all_inner_texts() == ["Action"]


def test_in_a_browser_episodes_sort_and_a_failure_plays(page):
    episodes = page.locator(".episodes:visible")
    numbers = episodes.locator("tbody td:nth-child(2)")
    for _ in range(2):
        episodes.get_by_role("button", name="Episode").click()
    assert numbers.all_inner_texts() == [str(number) for number in range(11, 1, -1)]
    episodes.get_by_label("Next page").click()
    assert numbers.all_inner_texts() == ["1", "0"]

    player, page_time = episodes.locator(".player"), page.evaluate("Date.now() / 1000")
    clock = player.locator("output")
    page.clock.pause_at(page_time + 60)
    numbers.first.click()
    assert player.locator("h3").inner_text() == f"Episode 1 on {NAME}"
    titles = [text.split()[0] for text in player.locator(".trace span").all_inner_texts()]
    assert titles == ["Value", "Steering", "Throttle", "Speed"]
    assert player.locator("use").evaluate("road => road.getBBox().width") > 0
    assert clock.inner_text() == "0.0 s"
    page.clock.run_for(1000)
    assert clock.inner_text() == "1.0 s"
    assert not player.locator(".ending").is_visible()
    page.clock.fast_forward(9000)
    assert (clock.inner_text(), player.locator(".play").inner_text()) == ("3.0 s", "Play")
    assert player.locator(".ending").is_visible()

    mark = page.locator(".failure:visible").last
    mark.press("Enter")
    assert player.locator("h3").inner_text().startswith(mark.text_content().split(":")[0] + " ")
    assert player.locator(".play").inner_text() == "Pause"
