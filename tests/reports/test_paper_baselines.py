from pathlib import Path

import pytest
import yaml

from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS
from pytest_vlmcomp.gate.baseline import check_names, read_baseline
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.models.presets import read_presets
from pytest_vlmcomp.reports.published import PAPER_COLUMNS, PUBLISHED
from pytest_vlmcomp.results.run import Gating
from tests.support.reported import PAPER
from tests.support.runs import COSINE, make_run, make_section

BASELINES = Path(__file__).parents[2] / "baselines"
FILES = sorted(BASELINES.glob("paper-*/*.yaml"))


def official_rows(metric):
    benchmark, subset = metric.split("/")
    sizes = OFFICIAL_ROWS[benchmark]
    return sum(sizes.values()) if benchmark == "winoground" else sizes[subset]


def test_published_figures_belong_to_presets():
    assert {preset for preset, _ in PUBLISHED} <= set(read_presets(()))
    assert len(FILES) == 7


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_threshold_is_the_published_figure_less_a_stated_margin(path):
    baseline = yaml.safe_load(path.read_text())
    published = PUBLISHED[path.parent.name.removeprefix("paper-"), path.stem]
    assert baseline["source"].startswith(f"Published, not measured: {published.citation}")
    assert baseline["protocol"] == published.protocol
    assert baseline["rows"] == {name: official_rows(name) for name in baseline["thresholds"]}
    for name, threshold in baseline["thresholds"].items():
        assert baseline["scorer"] == published.scorers[name.partition("/")[0]]
        assert f" {published.scores[name] - threshold:.1f} " in baseline["source"]

    read = read_baseline(path)
    check_names(read, path, dict.fromkeys(OFFICIAL_ROWS, frozenset(PAPER_COLUMNS.values())))
    assert read.named_metrics == list(baseline["thresholds"])


@pytest.mark.parametrize(
    ("right", "wrong", "method", "fails"),
    [(147, 98, PAPER, False), (140, 105, PAPER, True), (245, 0, COSINE, True)],
    ids=["as published", "lower", "other protocol"],
)
def test_the_gate_applies_them(right, wrong, method, fails):
    run = make_run(
        make_section("1" * right + "0" * wrong, "sugarcrepe/swap_obj", method=method),
        subset_names={"sugarcrepe": tuple(OFFICIAL_ROWS["sugarcrepe"])},
        selection=("sugarcrepe/swap_obj",),
    )
    [judgement] = gate_run(run, Gating(str(BASELINES), "paper-vit-b-32"))
    assert {verdict.status for verdict in judgement.verdicts} == {"failed" if fails else "passed"}
