"""The live page in a real browser, its server's guards, and the session behind them."""

import http.client
import json
import shutil
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import hairpin
from hairpin.bench.live import serving
from hairpin.config.loading import load_config
from hairpin.formats import read_json, write_json
from hairpin.integrations.donkey.tub_writer import TubWriter
from hairpin.integrations.donkey.tubs import read_tubs
from hairpin.report.live.messages import Messages
from hairpin.report.live.session import Command, open_session
from hairpin.runs.folder import RunFolder

STORED = Path(__file__).parents[1] / "formats" / "format-2"
MARKUP = "&lt;b&gt; 'ring' &amp; co"
SMALL_TOWN = {"maps.generated_test": 1, "sim.traffic.spawn.vehicles": 12}


@pytest.fixture
def rings(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    paths = [tmp_path / f"{MARKUP}.csv", tmp_path / "wide.csv"]
    for path, radius in zip(paths, (300, 400), strict=True):
        np.savetxt(path, radius * np.column_stack([np.cos(angles), np.sin(angles)]), delimiter=",")
    return [str(path) for path in paths]


def obey(session, do, **fields):
    session.obey(Command(do=do, **fields), 1)


def advance(session, steps):
    for _ in range(steps):
        session.advance()
    return session.world.now.users


def test_the_page_watches_pauses_takes_the_wheel_records_and_reloads(browser, rings, tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect
    expect.set_options(timeout=30_000)
    page, complaints, requests = browser.new_page(viewport={"width": 390, "height": 700}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    clock, driver, records = (page.locator(x) for x in ("#clock", "#driver", "#recording"))
    with serving(session := open_session(maps=rings, record=tmp_path / "tub")) as address:
        page.goto(address)
        expect(driver).to_have_text("builtin:pure-pursuit")
        expect(page.locator("#place option").first).to_have_text(MARKUP)
        expect(page.locator("#seen-image")).to_be_visible()
        expect(clock).not_to_have_text("0.0 s")
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.keyboard.press("Space")
        expect(page.locator("#pause")).to_have_text("Play")
        page.keyboard.press("r")
        expect(clock).to_have_text("0.0 s")
        page.keyboard.down("ArrowUp")
        page.keyboard.down("ArrowLeft")
        expect(driver).to_have_text("You are driving")
        for _ in range(6):
            page.keyboard.press(".")
        expect(records).to_have_text("● 6 records")
        page.keyboard.press("t")
        page.keyboard.press(".")
        page.keyboard.press(".")
        expect(driver).to_have_text("builtin:pure-pursuit")

        page.reload()
        expect(clock).to_have_text("0.4 s")
        expect(records).to_have_text("● 6 records")
        page.keyboard.press("z")
        expect(clock).to_have_text("0.0 s")
        page.keyboard.press("n")
        expect(page.locator("#place")).to_have_value("1")
        page.close()
    assert complaints == []
    assert {url for url in requests if not url.startswith("data:")} == {address}
    tub = read_tubs([session.tub.path], np.asarray)
    assert tub.frames.shape == (6, 120, 160, 3)
    assert (tub.controls[:, 0] > 0).all()
    assert (tub.controls[:, 1] == 1).all()


def test_a_finger_and_a_gamepad_drive(browser, rings, tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect
    expect.set_options(timeout=30_000)
    page = browser.new_page(viewport={"width": 390, "height": 900}, has_touch=True)
    page.add_init_script("navigator.getGamepads = () => [window.plugged]")
    driver, records = page.locator("#driver"), page.locator("#recording")
    with serving(session := open_session(maps=rings, record=tmp_path / "tub")) as address:
        page.goto(address)
        expect(driver).to_have_text("builtin:pure-pursuit")
        page.keyboard.press("Space")
        expect(page.locator("#pause")).to_have_text("Play")
        page.locator("[data-pad]").first.tap()
        expect(driver).to_have_text("You are driving")
        page.keyboard.press("t")
        expect(driver).to_have_text("builtin:pure-pursuit")

        buttons = [{"pressed": index == 7, "value": float(index == 7)} for index in range(17)]
        page.evaluate("pad => window.plugged = pad", {"axes": [0.55, 0], "buttons": buttons})
        expect(driver).to_have_text("You are driving")
        page.keyboard.press(".")
        expect(records).to_contain_text("1 record")
        page.close()
    # The stick is half-way to the right, beyond its dead zone, and the right trigger is down.
    controls = read_tubs([session.tub.path], np.asarray).controls
    assert controls.tolist() == [[pytest.approx(-0.5, abs=0.03), 1]]


def test_other_sites_are_refused_and_a_stuck_page_holds_nobody_up(rings):
    with serving(session := open_session(maps=rings)) as address:
        place, origin = urlsplit(address), address.rstrip("/")
        for path, host, status in [
            ("/", place.netloc, 200),
            ("/", "a.test", 403),
            ("/x", None, 404),
        ]:
            with closing(http.client.HTTPConnection(place.hostname, place.port)) as client:
                client.request("GET", path, headers={"Host": host or place.netloc})
                assert client.getresponse().status == status

        def open_page(origin):
            return connect(f"ws://{place.netloc}/socket", origin=origin, proxy=None)

        for foreign in (None, "http://a.test", "http://127.0.0.1:1"):
            with pytest.raises(InvalidStatus, match="403"), open_page(foreign):
                pass
        with open_page(origin) as stuck, open_page(origin) as page:
            stuck.send(json.dumps({"do": "drive"}))
            while (frame := json.loads(page.recv(30))).get("step", 0) < 4 or not frame["holder"]:
                page.send("taken")
            kinds = [json.loads(stuck.recv(30))["type"] for _ in range(3)]
            assert kinds == ["welcome", "place", "frame"]
            stuck.send(json.dumps({"do": "save", "path": "elsewhere.toml"}))
            with pytest.raises(ConnectionClosed, match="no command"):
                stuck.recv(30)
            while frame["holder"]:  # The policy takes over from a page that has gone.
                page.send("taken")
                frame = json.loads(page.recv(30))
    assert session.saved == []


def test_a_rewound_drive_repeats_itself_and_an_ending_shows_the_crash(rings):
    with closing(open_session(maps=rings)) as session:
        first = advance(session, 30).positions
        obey(session, "seek", value=10)
        assert np.array_equal(advance(session, 20).positions, first)
        obey(session, "drive", steering=-1, throttle=1)
        while not session.world.ending:
            before = advance(session, 1).positions
        assert session.world.ending[2:] == ("off road", True)
        assert 0 < np.linalg.norm(session.world.ending.users.positions - before) < 3
        advance(session, 41)
        assert session.world.now.step < 2


def test_sliders_give_what_the_policy_observes_when_it_is_bold():
    bold = {"sim.traffic.conditioning": "bold"}
    policy = hairpin.load_policy("builtin:idm")
    policy.setup = load_config("town").model_dump(mode="json")
    with (
        closing(open_session(policy, overrides=SMALL_TOWN)) as session,
        closing(open_session(policy, overrides=SMALL_TOWN | bold)) as reference,
    ):
        assert set(session.style.shares.values()) == {0}
        wanted = reference.world.observed.obs["vector"]
        assert not np.allclose(session.world.observed.obs["vector"], wanted)
        obey(session, "style", value=1)
        assert session.world.observed.obs["vector"] == pytest.approx(wanted, abs=1e-5)


def test_a_saved_moment_is_a_scenario_that_begins_as_the_world_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("moment-1.toml").write_text("mine")
    with closing(open_session(setup="town", overrides=SMALL_TOWN)) as session:
        users = advance(session, 40)
        obey(session, "follow", value=3)
        obey(session, "save")
        assert (session.saved, Path("moment-1.toml").read_text()) == (["moment-2.toml"], "mine")
        assert session.world.history[-1].step == session.world.now.step == 40
        obey(session, "place", value=1)
        assert session.sources.places[session.place].group == "Scenarios"
        assert Messages(session).describe_frame()["bodies"][0]
    with closing(open_session(maps=["moment-2.toml"])) as replay:
        staged = replay.world.now.users
        assert staged.positions[0] == pytest.approx(users.positions[3], abs=0.05)
        assert staged.speeds[0] == pytest.approx(users.speeds[3], abs=0.05)
        gaps = np.linalg.norm(staged.positions[staged.present][:, None] - users.positions, axis=2)
        assert len(gaps) > 1
        assert gaps.min(axis=1).max() < 0.05


def test_a_run_in_progress_hands_over_each_new_checkpoint(tmp_path, rings):
    run = RunFolder(shutil.copytree(STORED / "plain", tmp_path / "run"))
    ranking = read_json(run.ranking_file)
    write_json(run.ranking_file, ranking | {"finished": False})
    with closing(open_session(run.path, maps=rings)) as session:
        assert not session.take_new_checkpoint()
        run.checkpoint(0).parent.mkdir(exist_ok=True)
        shutil.copy(run.best, run.checkpoint(10**6))
        assert session.take_new_checkpoint()
        run.checkpoint(2 * 10**6).write_bytes(b"damaged")
        assert session.take_new_checkpoint()
        assert "The last checkpoint drives on" in session.notice
        assert session.world.policy.name.endswith("step 1,000,000")
        write_json(run.ranking_file, ranking | {"finished": True})
        assert session.take_new_checkpoint()
        assert session.world.policy.name.endswith("best")


def test_driving_on_from_a_rewind_deletes_the_records_that_it_undoes(rings, tmp_path):
    with closing(open_session(maps=rings, record=tmp_path / "tub")) as session:
        obey(session, "drive", throttle=1)
        advance(session, 6)
        obey(session, "seek", value=2)
        assert len(read_tubs([session.tub.path], np.asarray).frames) == 6  # it has only looked
        advance(session, 1)
        obey(session, "restart")
        advance(session, 1)
    index = json.loads((tmp_path / "tub/manifest.json").read_text().splitlines()[4])
    assert (index["current_index"], index["deleted_indexes"]) == (8, [2, 3, 4, 5])
    assert len(read_tubs([session.tub.path], np.asarray).frames) == 4


def test_a_tub_is_whole_after_each_record_and_can_be_continued(tmp_path):
    frame = np.zeros((8, 8, 3), np.uint8)
    for _ in range(2):
        with closing(TubWriter(tmp_path, (8, 8), catalog_size=2)) as tub:
            with pytest.raises(hairpin.InputError, match="Another process"):
                TubWriter(tmp_path, (8, 8))
            for _ in range(3):
                tub.write(frame, 0.5, 0.25)
        with max(tmp_path.glob("*.catalog")).open("ab") as catalog:
            catalog.write(b'{"cut off')
    TubWriter(tmp_path, (8, 8)).close()
    recording = read_tubs([tmp_path], np.asarray)
    assert (recording.drives.tolist(), recording.left_out) == ([0, 0, 0, 1, 1, 1], {})
    assert recording.controls.tolist() == [[0.5, 0.25]] * 6
    # donkeycar finds a record by these lengths and counts, and steers right by positive numbers.
    index = json.loads((tmp_path / "manifest.json").read_text().splitlines()[4])
    assert (index["current_index"], len(index["paths"])) == (6, 3)
    for number, name in enumerate(index["paths"]):
        lines = (tmp_path / name).read_bytes().splitlines(keepends=True)
        described = json.loads((tmp_path / f"{name}_manifest").read_text())
        assert (described["start_index"], described["line_lengths"]) == (
            2 * number,
            [*map(len, lines)],
        )
        assert json.loads(lines[0])["user/angle"] == -0.5
    for path, size in (tmp_path, (9, 9)), (tmp_path / "images", (8, 8)):
        with pytest.raises(hairpin.InputError, match="Name a new folder"):
            TubWriter(path, size)
