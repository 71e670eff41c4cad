"""COCO-Order with trained weights."""

import pytest

pytestmark = [pytest.mark.real_data, pytest.mark.slow]


@pytest.mark.parametrize("model", ["siglip", "smolvlm"])
def test_captions_do_not_depend_on_the_hash_seed_or_workers(sample, model):
    captions = []
    for seed, workers in (("1", "-n0"), ("2", "-n2")):
        options = {"benchmark": "aro/coco_order", "PYTHONHASHSEED": seed}
        assert sample.run(seed, model, workers, "--vlm-limit=80", **options) == 0
        captions.append({key: row["captions"] for key, row in sample.results(seed).items()})
    assert captions[0] == captions[1]
    assert len(captions[0]) == 80
