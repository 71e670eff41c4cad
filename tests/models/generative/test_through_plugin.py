"""A tiny LLaVA under the real command."""

import pytest
from numpy.testing import assert_allclose

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations
from pytest_vlmcomp.prompting.shots import draw_shots
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choosing import is_contrastive, scorer_for, scorers
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.project import output
from tests.support.tiny_generative import tiny_llava

pytestmark = pytest.mark.usefixtures("shapes")


@pytest.fixture
def shapes(project):
    project.add_eval("shapes")


def run(project, folder, *args):
    options = ("--shots=5", "--vlm-benchmark=shapes", "--vlm-limit=1", "--vlm-dtype=float32")
    return project.run(*options, "--vlm-device=cpu", *args, model=f"llava@{folder}")


@pytest.mark.parametrize(
    ("protocol", "scorer"),
    [
        ("paper", None),
        *(
            pytest.param(protocol, scorer, marks=pytest.mark.slow)
            for protocol in ("standard", "paper")
            for scorer in scorers()
            if not is_contrastive(scorer)
        ),
    ],
)
def test_scores_are_those_of_whole_prompts(project, checkpoint, load, protocol, scorer):
    chosen = [f"--vlm-scorer={scorer}"] if scorer else []
    result = run(project, checkpoint("llava"), f"--vlm-protocol={protocol}", *chosen)
    assert result.ret == 0, output(result)
    assert "runs whole" not in output(result)

    paper, plain = protocol == "paper", HfGenerative(*load(), share=False)
    shots = draw_shots(load_demonstrations("drawn", None), 5, seed=0, keep_order=paper)
    templates = Templates(shots, paper, raw=paper)
    rows = {row["subset"]: row for row in project.results()}
    for subset in load_benchmark("shapes", DataRequest(None, limit=1)).subsets:
        several = len(subset.examples[0].images) > 1
        scoring = scorer_for(scorer, False, Setup(templates, several))
        (expected,), row = scoring.score(plain, subset.examples), rows.pop(subset.name)
        assert row["scorer"] == scoring.name
        assert_allclose(row["scores"], expected.matrix, atol=1e-4)
        assert row.get("details", {}).get("replies") == expected.details.get("replies")
    assert not rows


@pytest.mark.slow
def test_too_many_shots_for_the_context_is_one_message(project):
    result = run(project, tiny_llava(project.path / "weights", context=300))
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert output(result).count("the model's context holds 300") == 1
    assert "Traceback" not in output(result)
