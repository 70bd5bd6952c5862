"""What the manual points to exists: pages, headings, source files and make targets."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_is_listed():
    for page in PAGES[1:]:
        index = PAGES[0] if page.parent.name == "docs" else page.parent.with_suffix(".md")
        assert f"({page.relative_to(index.parent)})" in index.read_text()


@each_page
def test_make_targets_exist(page):
    rules = re.findall(r"^(\w[\w -]*):", (ROOT / "Makefile").read_text(), re.M)
    named = re.findall(r"(?:`|^)make ([a-z][a-z0-9-]*)(?=`| +[A-Z#]|$)", page.read_text(), re.M)
    assert set(named) - set(" ".join(rules).split()) == set()


@pytest.mark.parametrize("name", ["architecture.md", "techniques.md"])
def test_source_files_exist(name):
    paths = []
    for folder, inner, files in os.walk(ROOT):
        inner[:] = [name for name in inner if name not in ("build", "dist") and name[0] != "."]
        paths += [f"{folder}/{file}" for file in files]
    named = re.findall(r"`([\w/]+\.(?:[chs]|cuh?|cpp|py|cmake))`", prose(ROOT / "docs" / name))
    assert named
    assert [file for file in named if not any(path.endswith(f"/{file}") for path in paths)] == []
