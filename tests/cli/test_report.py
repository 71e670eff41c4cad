import argparse
import re

import pytest
from PIL import Image

from pytest_vlmcomp.cli import report
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture
from tests.support.reported import saved
from tests.support.runs import make_example, make_run, make_section


def run_report(*arguments):
    parser = argparse.ArgumentParser()
    report.add_arguments(parser)
    return report.run(parser.parse_args([str(argument) for argument in arguments]))


@pytest.mark.parametrize(
    ("options", "pictures"), [([], 1), (["--no-pictures"], 0), (["--restricted-pictures"], 2)]
)
def test_report_writes_the_page(tmp_path, capsys, options, pictures):
    sections = []
    for benchmark in ("pets", "winoground"):
        path = tmp_path / f"{benchmark}.png"
        Image.new("RGB", (8, 8)).save(path)
        example = make_example(0, benchmark, "all", images=(Picture(path.name, str(path)),))
        sections.append(make_section("0", f"{benchmark}/all", examples=[example]))
    folder = saved(tmp_path / "run", make_run(*sections))

    assert run_report(folder, *options) == 0
    assert str(folder / "report.html") in capsys.readouterr().out
    assert (folder / "report.html").read_text().count("data:image/jpeg") == pictures


def test_a_folder_without_a_run_is_refused(tmp_path):
    with pytest.raises(UsageError, match=tmp_path.name):
        run_report(tmp_path)
    assert not list(tmp_path.iterdir())


def test_several_runs_make_one_page_that_tells_them_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = (saved(tmp_path / name / "run", make_run(make_section("10"))) for name in "ab")
    assert run_report(old, new, "a/run") == 0
    page = (tmp_path / "vlmcomp-report.html").read_text()
    assert re.findall("<option .*?>(.*?)</option>", page) == [f"{n}/run: tiny 0-shot" for n in "ab"]
    assert str(tmp_path) not in page
    assert run_report(old, "--out", "pages/old.html") == 0
    assert {path.name for path in tmp_path.rglob("*.html")} == {"old.html", "vlmcomp-report.html"}


@pytest.mark.parametrize("option", ["--out=summary.json", "--out=.", "--size=0"])
def test_a_bad_option_is_refused(tmp_path, monkeypatch, option):
    monkeypatch.chdir(saved(tmp_path, make_run(make_section("10"))))
    with pytest.raises(UsageError, match=option.partition("=")[0]):
        run_report(".", option)
