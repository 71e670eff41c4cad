"""The CUDA path of the contrastive back end, on tiny checkpoints."""

import warnings

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models import devices
from pytest_vlmcomp.models.in_memory import wrap_in_memory
from pytest_vlmcomp.models.spec import Runtime
from tests.support.contrastive_scoring import cosines, loaded, spec_of, transformers_cosines

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not devices.gpu_count(), reason="needs a CUDA device"),
]


def test_the_default_is_a_card_for_each_worker_in_its_fast_dtype(tiny):
    import torch

    spec, count = spec_of(f"hf:{tiny()}"), torch.cuda.device_count()
    dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    assert devices.choose_runtime(spec, None, None) == Runtime("cuda:0", dtype)
    assert devices.choose_runtime(spec, None, None, worker=1).device == f"cuda:{1 % count}"


@pytest.mark.parametrize("family", ["clip", "siglip", "siglip2"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-3), ("float16", 0.01), ("bfloat16", 0.04)]
)
def test_cosines_equal_those_of_the_cpu(tiny, rows, family, dtype, tolerance):
    model = loaded(f"hf:{tiny(family)}", device="cuda", dtype=dtype)
    expected = transformers_cosines(tiny(family), rows)
    np.testing.assert_allclose(cosines(model, rows), expected, atol=tolerance)
    assert model.encoder.device.type == "cuda"
    assert not model.notes


def test_the_card_is_waited_for_once_a_batch(tiny, rows):
    import torch

    model = loaded(f"hf:{tiny()}", device="cuda", dtype="bfloat16")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            cosines(model, rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [f"{w.filename}:{w.lineno}" for w in caught if "synchronizing" in str(w.message)]
    assert len(waits) == 2, waits  # One batch of captions and one of pictures.


def test_a_device_map_that_offloads_a_tower_gives_the_same_cosines(tiny, rows, presets):
    places = "vision_model: 0, visual_projection: 0, logit_scale: 0"
    file = presets(
        f"split:\n  model: hf:{tiny()}\n  load_options:\n"
        f"    device_map: {{{places}, text_model: cpu, text_projection: cpu}}\n"
    )
    found = cosines(loaded("split", file, device="cuda"), rows)
    np.testing.assert_allclose(found, transformers_cosines(tiny(), rows), atol=1e-3)


def test_more_copies_than_the_card_holds_are_refused(tiny):
    import torch

    spec = spec_of(f"hf:{tiny()}")
    gibibytes = torch.cuda.get_device_properties(0).total_memory // 2**30
    devices.check_capacity(spec, "cuda:0", None, workers=2)
    with pytest.raises(UsageError, match=rf"{gibibytes + 1} copies of .* on cuda:0.*Use -n \d+"):
        devices.check_capacity(spec, "cuda:0", None, workers=gibibytes + 1)


def test_running_out_of_memory_is_recognised():
    import torch

    with pytest.raises(torch.OutOfMemoryError) as caught:
        torch.empty(2**42, dtype=torch.uint8, device="cuda")
    assert devices.is_out_of_memory(caught.value)


def test_a_model_in_memory_is_scored_where_it_is(tiny, rows):
    import transformers

    model = transformers.AutoModel.from_pretrained(tiny()).cuda().train()
    with wrap_in_memory(model, transformers.AutoProcessor.from_pretrained(tiny())) as wrapped:
        found = cosines(wrapped, rows)
    np.testing.assert_allclose(found, transformers_cosines(tiny(), rows), atol=1e-3)
    assert model.training
    assert model.device.type == "cuda"
