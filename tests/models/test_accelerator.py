"""Fused layers give what the model's own do."""

import copy
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as tf
from timm.layers import GELUTanh, GluMlp, Mlp
from torch import nn
from transformers.models.clip.modeling_clip import CLIPMLP
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionMLP
from transformers.models.siglip.modeling_siglip import SiglipMLP
from transformers.models.siglip2.modeling_siglip2 import Siglip2MLP
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMVisionMLP

from pytest_vlmcomp.models import accelerator
from pytest_vlmcomp.models.accelerator import fuse_in_place
from tests.support.contrastive_scoring import cosines, loaded

needs_kernel = pytest.mark.skipif(not accelerator._has_kernel(), reason="needs a CPU with bfloat16")


def config(activation):
    return tf.SiglipVisionConfig(hidden_size=16, intermediate_size=64, hidden_act=activation)


def sequence(**middle):
    return nn.Sequential(OrderedDict(c_fc=nn.Linear(16, 64), **middle, c_proj=nn.Linear(64, 16)))


BLOCKS = {
    "timm": (lambda: Mlp(16, 64, act_layer=GELUTanh), True),
    "timm, gated": (lambda: GluMlp(16, 64, act_layer=nn.GELU), False),
    "open_clip": (lambda: sequence(gelu=nn.GELU()), True),
    "a norm between": (lambda: sequence(norm=nn.LayerNorm(64), gelu=nn.GELU()), False),
    "clip": (lambda: CLIPMLP(config("gelu")), True),
    "clip, quick": (lambda: CLIPMLP(config("quick_gelu")), False),
    "siglip": (lambda: SiglipMLP(config("gelu_pytorch_tanh")), True),
    "siglip2": (lambda: Siglip2MLP(config("gelu_pytorch_tanh")), True),
    "idefics3": (lambda: Idefics3VisionMLP(config("gelu_pytorch_tanh")), True),
    "smolvlm": (lambda: SmolVLMVisionMLP(config("gelu_pytorch_tanh")), True),
}


@needs_kernel
@pytest.mark.parametrize("name", BLOCKS)
@torch.no_grad()
def test_a_block_is_as_near_to_float32_as_before(name):
    torch.manual_seed(0)
    build, takes_gelu = BLOCKS[name]
    plain = build().bfloat16()
    fused, x = copy.deepcopy(plain), torch.randn(3, 16, 50).bfloat16().transpose(1, 2)
    fuse_in_place(fused)
    exact = copy.deepcopy(plain).float()(x.float())
    assert (fused(x) - exact).norm() <= 1.1 * (plain(x) - exact).norm()
    assert (list(map(type, fused.children())) != list(map(type, plain.children()))) == takes_gelu


@needs_kernel
@pytest.mark.parametrize(
    ("activation", "expected"), [("gelu", -1.27e-4), ("gelu_pytorch_tanh", -0.70e-4)]
)
@torch.no_grad()
def test_each_gelu_keeps_its_own_curve(activation, expected):
    block = SiglipMLP(config(activation)).bfloat16()
    block.fc1.bias.fill_(-4)
    fuse_in_place(block)
    assert block.fc1(torch.zeros(1, 16).bfloat16())[0, 0].item() == pytest.approx(expected, 0.03)


@torch.no_grad()
def test_an_adapted_layer_keeps_its_adapter():
    import peft

    torch.manual_seed(0)
    lora = peft.LoraConfig(target_modules=["fc1"], init_lora_weights=False)
    block = peft.inject_adapter_in_model(lora, SiglipMLP(config("gelu"))).bfloat16()
    x = torch.randn(20, 16).bfloat16()
    expected = block(x)
    fuse_in_place(block)
    assert (block(x) - expected).norm() < 0.01 * expected.norm()


@needs_kernel
@pytest.mark.parametrize("family", ["clip", "siglip", "siglip2", "open_clip"])
def test_a_loaded_model_is_fused_and_keeps_its_short_cuts(tiny, rows, family, monkeypatch):
    spec = f"open_clip:local-dir:{tiny(family)}" if family == "open_clip" else f"hf:{tiny(family)}"
    calls, fused = [], accelerator._fused
    monkeypatch.setattr(accelerator, "_fused", lambda x, **k: calls.append(k) or fused(x, **k))
    expected = cosines(loaded(spec), rows)
    assert not calls
    model = loaded(spec, dtype="bfloat16")
    np.testing.assert_allclose(cosines(model, rows), expected, atol=0.04)
    assert calls
    assert not model.notes


@pytest.mark.parametrize(
    "kernels",
    [
        {},
        {"_is_mkldnn_bf16_supported": lambda: True},
        {"_is_mkldnn_bf16_supported": lambda: True, "_linear_pointwise": lambda x: x},
        {"_is_mkldnn_bf16_supported": lambda: True, "_linear_pointwise": lambda x, w, *_: x @ w.T},
    ],
    ids=["both gone", "one gone", "other arguments", "another result"],
)
@torch.no_grad()
def test_torchs_own_layers_run_when_its_private_kernel_changes(monkeypatch, kernels):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**kernels))
    monkeypatch.setattr(accelerator, "_has_kernel", accelerator._has_kernel.__wrapped__)
    block, x = SiglipMLP(config("gelu")).bfloat16(), torch.ones(3, 16).bfloat16()
    expected = block(x)
    fuse_in_place(block)
    assert torch.equal(block(x), expected)
    assert torch.equal(accelerator.linear(x, block.fc1.weight, block.fc1.bias), block.fc1(x))
