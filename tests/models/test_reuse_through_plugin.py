"""The feature store under the real command."""

import json
import shutil

import pytest
from numpy.testing import assert_allclose

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.models.feature_store import CHECKS
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choosing import scorer_for
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import loaded, spec_of
from tests.support.project import output

IMAGES = 12


def with_two_tunings(base, parts, folder):
    """A model, a copy with a weight of its text side changed, and one with its image side."""
    from safetensors.torch import load_file, save_file

    found = [base]
    for part in parts:
        found.append(shutil.copytree(base, folder / part))
        weights = load_file(found[-1] / "model.safetensors")
        weights[next(name for name in weights if part in name)].view(-1)[0] += 0.5
        save_file(weights, found[-1] / "model.safetensors", {"format": "pt"})
    return found


@pytest.fixture(scope="module")
def checkpoints(tiny, tmp_path_factory):
    """Both kinds of model share each run, since starting its workers is most of the cost."""
    from tests.support.tiny_generative import tiny_llava

    folder = tmp_path_factory.mktemp("checkpoints")
    llava = tiny_llava(folder / "base")
    return (
        with_two_tunings(tiny(), ("text_projection", "visual_projection"), folder),
        with_two_tunings(llava, ("lm_head", "multi_modal_projector"), folder),
    )


def test_later_checkpoints_skip_only_an_unchanged_tower(checkpoints, project, workers):
    def reused(*folders):
        models = [f"--model=hf:{folder}" for folder in folders]
        options = ("-k=swap_obj", "--vlm-dtype=float32", "--vlm-device=cpu", "--vlm-batch-size=4")
        result = project.run(*models, *options, *workers, model=None)
        assert result.ret == 0, output(result)
        runs = json.loads((project.path / "out" / "summary.json").read_text())["runs"]
        return {run["model"]: run["usage"].get("reused_features", 0) for run in runs}

    (clip, *tuned_clips), (llava, *tuned_llavas) = checkpoints
    tuned = [*tuned_clips, *tuned_llavas]
    assert list(reused(clip, llava).values()) == [0, 0]
    counts, scores = reused(*tuned), project.scores()
    subsets = load_benchmark("sugarcrepe", DataRequest(project.path / "data")).subsets
    rows = next(subset.examples for subset in subsets if subset.name == "swap_obj")
    for folder, unchanged in zip(tuned, ("pictures", "captions") * 2, strict=True):
        spec = spec_of(f"hf:{folder}")
        scorer = scorer_for(None, spec.kind == "contrastive", Setup(Templates()))
        expected = [score.matrix for score in scorer.score(loaded(spec.text), rows)]
        assert_allclose([scores[spec.name, 0, "swap_obj", r.id] for r in rows], expected, atol=1e-5)
        stored = {"pictures": IMAGES, "captions": 2 * IMAGES * (spec.kind == "contrastive")}
        # Each worker checks what each earlier worker wrote.
        fewest, most = (max(0, stored[unchanged] - n * CHECKS) for n in (4 if workers else 1, 1))
        assert fewest <= counts[spec.name] <= most
