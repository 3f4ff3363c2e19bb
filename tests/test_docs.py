import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

from hairpin import load_scenes
from hairpin.cli import build_parser
from hairpin.cli.arguments import split_overrides
from hairpin.config.loading import load_config, preset_names
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.evaluation.verdict import parse_rules

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXAMPLES = sorted(path for path in (ROOT / "examples").iterdir() if path.is_file())
REFERENCE = runpy.run_path(str(DOCS / "write_reference.py"))


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda x: x.relative_to(ROOT).as_posix())


def blocks(page, language):
    found = CODE.findall(page.read_text(encoding="utf-8"))
    return [text for kind, text in found if kind == language]


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_reference_pages_match_the_code():
    for name, text in REFERENCE["pages"]().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "Run `make docs`."


@each_of([ROOT / "README.md", ROOT / "CHANGELOG.md"])
def test_links_into_the_manual_lead_somewhere(page):
    """MkDocs checks those within the manual, in `make lint`."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    linked = re.findall(r"\]\(([\w/-]+\.md)", prose(DOCS / "index.md"))
    assert {DOCS / path for path in ["index.md", *linked]} == set(PAGES[1:])


@each_of(PAGES)
def test_no_output_names_this_machine(page):
    assert not re.findall(r"/(?:tmp|home|root|Users|work)/\S*", page.read_text(encoding="utf-8"))


def test_every_picture_is_shown_and_all_are_small():
    pictures = list((DOCS / "images").iterdir())
    shown = re.findall(r"images/([\w.-]+)\)", "".join(map(prose, PAGES)))
    assert {path.name for path in pictures} == set(shown)
    assert sum(path.stat().st_size for path in pictures) < 1_250_000


def commands(page):
    """The words after `hairpin`, in scripts, in comments and within sentences."""
    is_page = page.suffix == ".md"
    script = "".join(blocks(page, "sh")) if is_page else page.read_text(encoding="utf-8")
    script = re.sub(r"\$\(\(.*?\)\)", "1", script.replace("\\\n", " "))
    lines = re.findall(r"(?<![`=\w])hairpin ([a-z].*?)(?:\"\"\")?$", script, re.MULTILINE)
    if is_page:
        # A name alone, or with a flag alone, only mentions a command.
        lines += re.findall(r"`hairpin ((?:serve|\w+ [^-\[])[^`]*)`", prose(page))
    # N, M and PORT stand for numbers.
    return [shlex.split(re.sub(r"\b(N|M|PORT)\b", "1", line), comments=True) for line in lines]


def test_commands_are_found_in_every_setting():
    assert ["train", "race", "--minutes", "0.5", "--out", "runs/first"] in commands(PAGES[0])
    assert ["serve", "--lockstep"] in commands(DOCS / "guides" / "simulators.md")
    assert ["train", "examples/own_reward.toml"] in commands(ROOT / "examples" / "own_reward.py")
    assert commands(ROOT / "examples" / "train.slurm")[0][:2] == ["train", "traffic"]


@each_of(PAGES + EXAMPLES)
def test_commands_are_understood_and_their_settings_are_valid(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands(page):
        flags, overrides = split_overrides(words)
        overrides = {key: value for key, value in overrides.items() if value != "NAME"}
        given = vars(build_parser().parse_args(flags))
        setup, suite = given.get("setup") or "race", given.get("suite") or "unseen"
        is_the_readers = setup.endswith(".toml") and not setup.startswith("examples/")
        assert is_the_readers or setup in preset_names() or Path(setup).exists(), words
        load_config("race" if is_the_readers else setup, {"env.id": given.get("env"), **overrides})
        load_suite("unseen" if suite.endswith(".toml") else suite)
        parse_rules(given.get("require") or ())


@each_of(
    [page for page in PAGES if page.name not in ("presets.md", "suites.md", "scenario_keys.md")]
)
def test_toml_is_a_valid_setup_or_suite(page, tmp_path):
    for text in blocks(page, "toml"):
        keys, path = tomllib.loads(text).keys(), tmp_path / "shown.toml"
        path.write_text(text, encoding="utf-8")
        if keys & {"metrics", "require"}:
            load_suite(path)
        elif "ego" in keys:
            load_scenes(path)
        elif not keys & {"parameters", "storage"}:  # sweeps, which have tests of their own
            load_config(path)


@each_of(PAGES)
def test_settings_that_are_named_exist(page):
    # With an alias and a placeholder.
    keys = [*REFERENCE["setting_meanings"](), "sim.frame_skip", "maps.key"]
    known = {".".join(key.split(".")[:end]) for key in keys for end in range(2, 6)}
    for name in re.findall(r"(?:`|--)([a-z]+(?:\.\w+)+)\.?[` ]", prose(page)):
        is_file = name.endswith((".json", ".mp4", ".png", ".toml"))
        if name.partition(".")[0] in Config.model_fields and not is_file:
            key = re.sub(r"^(training|validation)\.(?=sim\.)", "", name)
            key = re.sub(r"^schedule\.\w+", "schedule.NAME", key)
            assert key in known or key.startswith("env.kwargs."), name


@each_of(PAGES)
def test_paths_and_make_targets_exist(page):
    text = "".join([prose(page), *blocks(page, "sh"), *blocks(page, "python")])
    for path in re.findall(r"[` ]((?:\w+/)+(?!NAME)\w+\.py|examples/[\w.]+)\b", text):
        assert (ROOT / path).exists() or (ROOT / "src" / "hairpin" / path).exists(), path
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(re.findall(r"`make (\w+)`", text)) <= set(targets)
