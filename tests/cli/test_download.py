import argparse

import pytest

from pytest_vlmcomp.cli import download
from pytest_vlmcomp.errors import UsageError
from tests.support.benchmark_files import (
    VAL2017_URL,
    coco_zip,
    png,
    put,
)
from tests.support.file_server import serving_downloads


def run(*words):
    parser = argparse.ArgumentParser()
    download.add_arguments(parser)
    return download.run(parser.parse_args(words))


def test_what_is_downloaded_is_there_offline(tmp_path, monkeypatch, capsys):
    row = {"filename": "1.jpg", "caption": "a cat", "negative_caption": "a dog"}
    put(tmp_path / "sugarcrepe/swap_obj.json", {"0": row})
    monkeypatch.setenv("VLMCOMP_DATA", str(tmp_path))
    assert run("sugarcrepe/swap_obj") == 1
    with serving_downloads(monkeypatch) as server:
        server.mirror(VAL2017_URL, coco_zip({"1.jpg": png("red")}))
        assert run("sugarcrepe/swap_obj") == 0
    monkeypatch.setenv("VLMCOMP_OFFLINE", "1")
    assert run("sugarcrepe/swap_obj") == 0
    assert "sugarcrepe/swap_obj: 1 row (sample)" in capsys.readouterr().out


def test_a_failure_is_told_once_and_does_not_stop_the_rest(capsys):
    assert run() == 1
    output = capsys.readouterr()
    assert output.err.count("vlmcomp download sugarcrepe") == 1
    assert "Could not get real" in output.err
    assert "shapes/pairs: 200 rows" in output.out
    assert "drawn: 8 demonstrations" in output.out


def test_names_are_checked_before_anything_is_fetched(capsys):
    with pytest.raises(UsageError, match="Did you mean 'synthetic'"):
        run("shapes", "sinthetic")
    assert capsys.readouterr().out == ""


def test_the_other_benchmarks_are_fetched_only_with_all(capsys):
    run()
    assert "sugarcrepe_pp" not in capsys.readouterr().err
    run("all")
    assert "sugarcrepe_pp" in capsys.readouterr().err
