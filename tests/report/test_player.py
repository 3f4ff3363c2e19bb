"""Each failure on the page plays in a browser: from the table, from the map, and by keyboard."""

import pytest

import hairpin
from hairpin.report.write import write_report

TINY = {"threads": 1, "background.mode": "off", "checkpoint.count": 1, "ppo.worlds": 8}
TINY |= {"validation.screen": 1, "validation.episodes": 1, "evaluation.training_episodes": 0}
TINY |= {"trackers": {"tensorboard": False, "report": False}, "training.variants": []}
TINY |= {"maps.generated": 1, "maps.generated_validation": 1, "sim.sensor": "vector"}
SETUPS = {
    "race": ({"maps.generated_test": 10, "sim.car.acceleration": 0.1}, 60),
    "traffic": ({"maps.generated_test": 2}, 2),
}
# Chooses each row of each page, and each mark, and says where the followed car was seen.
PLAY_ALL = """() => {
  const part = (selector) => document.querySelector(selector);
  const play = (chosen) => {
    chosen.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    const isPlaying = part(".play").textContent === "Pause" && !part(".player.mapless");
    const slider = part(".player input");
    slider.value = slider.max;
    slider.oninput();
    const end = part(".followed").transform.baseVal[0].matrix;
    return { row: Number(chosen.dataset.row), isPlaying, end: [end.e, end.f] };
  };
  part(".pager input").click();
  const rows = [];
  for (let isLast = false; !isLast; part(".next").click()) {
    rows.push(...[...document.querySelectorAll("tr[data-row]")].map(play));
    isLast = part(".next").disabled;
  }
  for (const details of document.querySelectorAll("#driving details")) details.open = true;
  const marks = [...document.querySelectorAll(".failure")].map((mark) => {
    mark.scrollIntoView({ block: "center" });
    const { x, y, width, height } = mark.getBoundingClientRect();
    const isOnTop = mark.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    const { e, f, a } = mark.transform.baseVal.consolidate().matrix;
    return { ...play(mark), isOnTop, width, centre: [e, f], unit: a };
  });
  return [rows, marks];
}"""


@pytest.fixture(scope="module", params=SETUPS)
def evaluation(request, tmp_path_factory):
    (changes, episodes), run = SETUPS[request.param], tmp_path_factory.mktemp(request.param)
    hairpin.train(request.param, out=run, steps=128, overrides=TINY | changes)
    return run, hairpin.evaluate(run, episodes=episodes)


@pytest.fixture(scope="module")
def report(evaluation):
    return write_report(evaluation[0])


def test_each_failure_plays_from_the_table_and_from_the_map(page, evaluation):
    failures = list(range(sum(record.success is False for record in evaluation[1].records)))
    rows, marks = page.evaluate(PLAY_ALL)
    assert len(failures) > 5
    assert [each["row"] for each in rows if each["isPlaying"]] == failures
    assert sorted(x["row"] for x in marks if x["isPlaying"] and x["isOnTop"]) == failures
    assert min(each["width"] for each in marks) > 20  # pixels
    for mark in marks:  # its playback ends beside it, or beside where it was moved from
        assert mark["end"] == pytest.approx(mark["centre"], abs=72 * mark["unit"])
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_by_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(100):
            page.keyboard.press("Tab")
            if page.evaluate("x => document.activeElement.matches(x)", selector):
                return page.evaluate("document.activeElement.dataset.row")
        raise AssertionError(f"{selector} cannot be reached")

    def is_in_sight(selector):
        box = page.locator(selector).bounding_box()
        return box["y"] >= 52 and box["y"] + box["height"] <= 800

    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 60)
    button, row = page.locator(".play"), tab_to(".failure")
    page.keyboard.press("Space")
    assert (button.inner_text(), is_in_sight(".stage")) == ("Pause", True)
    page.keyboard.press("Enter")
    assert button.inner_text() == "Play"
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.dataset.row") == row
    assert is_in_sight(".failure:focus")

    tab_to('tr[data-row="1"]')
    page.keyboard.press("Enter")
    assert (button.inner_text(), is_in_sight(".stage")) == ("Pause", True)
    assert page.locator("tr.chosen").get_attribute("data-row") == "1"
