import re
import runpy
import shlex
from pathlib import Path

import pytest

from hairpin.cli import build_parser
from hairpin.cli.arguments import split_overrides

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_reference_pages_match_the_code():
    for name, text in runpy.run_path(str(ROOT / "docs/write_reference.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_can_be_reached_from_the_readme():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", prose(PAGES[0])))
    assert linked == {page.name for page in PAGES[1:]}


def test_documented_commands_are_understood():
    blocks = [x for page in PAGES for x in CODE.findall(page.read_text(encoding="utf-8"))]
    script = "".join(text for language, text in blocks if language == "sh").replace("\\\n", " ")
    commands = [line for line in script.splitlines() if line.startswith("hairpin ")]
    assert len(commands) > 40
    for line in commands:
        words = [word for word in shlex.split(line, comments=True)[1:] if word != "&"]
        assert build_parser().parse_args(split_overrides(words)[0]).command == words[0]
