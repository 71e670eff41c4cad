"""Placing workers, with pretended cards."""

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models import devices
from pytest_vlmcomp.models.spec import ModelSpec, Runtime

SPEC = ModelSpec("m", "m", "hf", "lab/m")
GIB = 2**30


@pytest.fixture
def two_cards(monkeypatch):
    """Of 40 GiB, for a model of 14 GiB."""
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    card = SimpleNamespace(total_memory=40 * GIB)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda device: card)
    monkeypatch.setattr(devices, "is_fast_at_bfloat16", lambda device: device != "cpu")
    monkeypatch.setattr(devices, "weight_bytes", lambda spec, dtype: 14 * GIB)


@pytest.mark.parametrize(
    ("device", "expected"),
    [(None, [0, 1, 0]), ("cuda", [0, 1, 0]), ("cuda:1", [1, 1, 1])],
)
def test_workers_spread_over_the_cards_unless_one_is_named(two_cards, device, expected):
    runtimes = [devices.choose_runtime(SPEC, device, None, worker) for worker in range(3)]
    assert runtimes == [Runtime(f"cuda:{card}", "bfloat16") for card in expected]


@pytest.mark.parametrize(("flag", "dtype"), [("avx512_bf16", "bfloat16"), ("avx2", "float32")])
def test_a_cpu_gets_bfloat16_only_where_it_is_fast(monkeypatch, flag, dtype):
    monkeypatch.setattr(devices, "_cpu_flags", lambda: frozenset([flag]))
    assert devices.choose_runtime(SPEC, "cpu", None) == Runtime("cpu", dtype)
    assert devices.choose_runtime(SPEC, "cpu", "float16").dtype == "float16"


@pytest.mark.parametrize(
    ("device", "saved", "expected"),
    [
        ("cuda", {"torch_dtype": "float16"}, "float16"),
        ("mps", {"dtype": "float16"}, "float16"),
        ("cuda", {"dtype": "bfloat16"}, "float32"),
        ("mps", {}, "float32"),
        ("cpu", {"dtype": "float16"}, "float32"),
    ],
)
def test_a_gpu_without_bfloat16_keeps_a_checkpoints_float16(
    monkeypatch, tmp_path, device, saved, expected
):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "_has_mps", lambda: True)
    monkeypatch.setattr(devices, "is_fast_at_bfloat16", lambda device: False)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llava", **saved}))
    spec = replace(SPEC, source=str(tmp_path))
    assert devices.choose_runtime(spec, device, None).dtype == expected
    assert devices.choose_runtime(spec, device, "float32").dtype == "float32"


@pytest.mark.parametrize(
    ("device", "dtype", "message"),
    [
        ("cuda:2", None, "torch sees 2 GPUs"),
        ("gpu", None, "Unknown device 'gpu'"),
        (None, "bf16", "Did you mean 'bfloat16'"),
    ],
)
def test_a_wrong_device_or_dtype_gets_a_message(two_cards, device, dtype, message):
    with pytest.raises(UsageError, match=message):
        devices.choose_runtime(SPEC, device, dtype)


def test_more_copies_than_a_card_holds_are_refused(two_cards):
    devices.check_capacity(SPEC, None, None, workers=4)
    devices.check_capacity(SPEC, "cpu", None, workers=8)
    with pytest.raises(UsageError, match=r"3 copies of m need about 45 GiB on cuda:0.*Use -n 4"):
        devices.check_capacity(SPEC, None, None, workers=5)


def test_a_device_map_takes_one_worker(two_cards):
    spread = ModelSpec("m", "m", "hf", "lab/m", load_options={"device_map": "auto"})
    devices.check_capacity(spread, None, None, workers=1)
    with pytest.raises(UsageError, match="Run it with one worker"):
        devices.check_capacity(spread, None, None, workers=2)


@pytest.mark.parametrize(
    ("saved", "dtype", "quantize", "expected"),
    [
        ({"dtype": "float32"}, "float32", None, 1200),
        ({"dtype": "float32"}, "bfloat16", None, 600),
        ({"dtype": "float32"}, "bfloat16", "int8", 300),
        ({"dtype": "float16"}, "float32", None, 2400),
        ({"dtype": "float16"}, "bfloat16", None, 1200),
        ({"dtype": "float16"}, "bfloat16", "int8", 600),
        ({"dtype": "float16", "quantization_config": {"bits": 4}}, "float32", None, 1200),
        ({"dtype": "float32", "quantization_config": {"bits": 4}}, "bfloat16", None, 1200),
    ],
)
def test_a_models_size_is_read_from_its_shards(tmp_path, saved, dtype, quantize, expected):
    (tmp_path / "1.safetensors").write_bytes(bytes(400))
    (tmp_path / "2.safetensors").write_bytes(bytes(800))
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "clip", **saved}))
    spec = ModelSpec("m", "m", "hf", str(tmp_path), quantize=quantize)
    assert devices.weight_bytes(spec, dtype) == expected


@pytest.mark.parametrize(("workers", "asked", "threads"), [(2, "", 4), (2, "3", 3), (16, "", 1)])
def test_cpu_workers_divide_the_cores(monkeypatch, workers, asked, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setenv("MKL_NUM_THREADS", "")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    devices.divide_cores(workers)
    assert os.environ["OMP_NUM_THREADS"] == os.environ["MKL_NUM_THREADS"] == str(threads)


def test_running_out_of_memory_is_told_from_other_errors():
    import torch

    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert devices.is_out_of_memory(caught.value)
    assert not devices.is_out_of_memory(RuntimeError("shapes cannot be multiplied"))
