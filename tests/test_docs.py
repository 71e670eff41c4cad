"""The manual's links, options and workflows are real."""

import re
import shutil
import subprocess

import pytest

from tests.support.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_option_is_documented_and_every_documented_one_exists(pytester):
    def options(text):
        return set(re.findall(r"--vlm-[a-z-]*[a-z]", text))

    known = options(pytester.runpytest_subprocess("--help").stdout.str())
    assert options((ROOT / "docs" / "options.md").read_text()) == known
    assert options("".join(page.read_text() for page in PAGES)) == known


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_sharded_workflow():
    (workflow,) = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text())
    subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)
