"""A model in a training loop is scored as it stands and left as it was found."""

import random

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.in_memory import wrap_in_memory
from pytest_vlmcomp.prompting.prompt import Prompt
from tests.support.adapters import save_lora
from tests.support.contrastive_scoring import cosines, open_clip_cosines, transformers_cosines


def state_of(model, processor):
    import torch

    return {
        "modules": [
            (name, m.training, len(m._forward_hooks), len(m._forward_pre_hooks), sorted(vars(m)))
            for name, m in model.named_modules()
        ],
        "weights": [
            (p.requires_grad, p.grad is None or p.grad.tolist(), p.dtype, p.tolist())
            for p in model.parameters()
        ],
        "config": (model.config.to_dict(), model.config.get_text_config()._attn_implementation),
        "tokenizer": processor.tokenizer.backend_tokenizer.to_str(),
        "torch": (torch.get_rng_state().tolist(), torch.is_grad_enabled()),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
    }


@pytest.fixture
def clip(tiny):
    """In training, with dropout, and with its image tower frozen."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(tiny())
    config.text_config.attention_dropout = 0.5
    model = transformers.AutoModel.from_pretrained(tiny(), config=config).train()
    model.vision_model.eval().requires_grad_(False)
    return model, transformers.AutoProcessor.from_pretrained(tiny())


def test_a_contrastive_model_is_left_as_found_even_after_an_error(clip, tiny, rows):
    expected, before = transformers_cosines(tiny(), rows), state_of(*clip)
    with wrap_in_memory(*clip) as wrapped:
        np.testing.assert_allclose(cosines(wrapped, rows), expected, atol=1e-5)
        assert not wrapped.notes
    assert state_of(*clip) == before
    with pytest.raises(KeyboardInterrupt), wrap_in_memory(*clip):
        raise KeyboardInterrupt
    assert state_of(*clip) == before


def test_a_generative_model_is_left_as_found_and_still_trains(tmp_path, rows):
    import torch

    from tests.support.tiny_generative import load, tiny_llava

    model, processor = load(tiny_llava(tmp_path))
    # transformers puts its own hooks on the image tower at the first forward pass.
    model(**processor(text="<image>", images=rows[0].images[0].open(), return_tensors="pt"))
    before = state_of(model.train(), processor)
    prompts = [Prompt((), (row.images[0], row.captions[0])) for row in rows[:2]]
    with wrap_in_memory(model, processor) as wrapped:
        wrapped.answer_log_probs(prompts, ("A", "B"))
        wrapped.generate(prompts, 2)
    assert state_of(model, processor) == before
    ids = torch.tensor([[7, 8, 9]])
    model(input_ids=ids, labels=ids).loss.backward()
    assert model.lm_head.weight.grad.any()


def test_a_later_call_sees_new_weights_through_peft_and_compile(clip, tiny, rows, tmp_path):
    import torch

    model, processor = clip
    with wrap_in_memory(model, processor) as wrapped:
        before = cosines(wrapped, rows)
    adapted = save_lora(model, tmp_path)
    with wrap_in_memory(torch.compile(adapted, backend="eager"), processor) as wrapped:
        after = cosines(wrapped, rows)
    expected = transformers_cosines(tiny(), rows, adapted.merge_and_unload().eval())
    np.testing.assert_allclose(after, expected, atol=1e-5)
    assert np.abs(after - before).max() > 0.01


@pytest.fixture
def process_group(tmp_path):
    import torch.distributed as distributed

    store = distributed.FileStore(str(tmp_path / "store"), 1)
    distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("layers", ["compile ddp", "ddp compile", "parallel", "tower"])
def test_a_wrapped_model_is_scored_between_two_steps(clip, tiny, rows, process_group, layers):
    import torch

    def never(graph, inputs):
        raise AssertionError("scoring compiled something")

    wrappers = {
        "compile": lambda m: torch.compile(m, backend=never),
        "ddp": torch.nn.parallel.DistributedDataParallel,
        "parallel": torch.nn.DataParallel,
        "tower": lambda m: m.text_model.compile(backend=never) or m,
    }
    outer = model = clip[0]
    model.get_text_features(input_ids=torch.tensor([[1, 2]])).pooler_output.sum().backward()
    for name in layers.split():
        outer = wrappers[name](outer)
    expected, before = transformers_cosines(tiny(), rows), state_of(*clip)
    with wrap_in_memory(outer, clip[1]) as wrapped:
        np.testing.assert_allclose(cosines(wrapped, rows), expected, atol=1e-5)
        assert not wrapped.notes
        torch.rand(1), random.random(), np.random.random()
    assert state_of(*clip) == before
    assert outer.training


def test_accelerates_mixed_precision_is_set_aside_and_put_back(tmp_path, rows):
    import torch
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    from tests.support.tiny_generative import load, tiny_llava

    model, processor = load(tiny_llava(tmp_path))
    prompts = [Prompt((), (row.images[0], row.captions[0])) for row in rows[:2]]

    def scores():
        with wrap_in_memory(model, processor) as wrapped:
            return wrapped.answer_log_probs(prompts, ("A", "B")), list(wrapped.notes)

    expected = scores()
    AcceleratorState._reset_state(True)
    model = Accelerator(mixed_precision="bf16", cpu=True).prepare(model)
    AcceleratorState._reset_state(True)
    assert scores() == expected
    seen = []
    model.lm_head.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    model(input_ids=torch.tensor([[7, 8, 9]]))
    assert seen == [torch.bfloat16]


@pytest.mark.parametrize("in_float32", ["multi_modal_projector", "norm"])
def test_a_model_of_mixed_dtypes_runs_under_autocast(tmp_path, rows, in_float32):
    import torch

    from tests.support.tiny_generative import load, tiny_llava

    model, processor = load(tiny_llava(tmp_path))
    prompts = [Prompt((), (row.images[0], row.captions[0])) for row in rows[:4]]

    def scores():
        with wrap_in_memory(model, processor) as wrapped:
            assert len(wrapped.generate(prompts[:2], 2)) == 2
            return wrapped.answer_log_probs(prompts, ("A", "B"))

    expected = scores()
    for name, weight in model.named_parameters():
        weight.data = weight.data.to(torch.float32 if in_float32 in name else torch.bfloat16)
    np.testing.assert_allclose(scores(), expected, atol=0.25)
    assert not torch.is_autocast_enabled("cpu")


def test_a_users_own_module_is_found_inside_data_parallelism(rows):
    import torch

    class Own(torch.nn.Module):
        def encode_images(self, images):
            return [[1, self.training] for _ in images]

        def encode_texts(self, texts):
            return [[3, 4] for _ in texts]

    with wrap_in_memory(torch.nn.DataParallel(Own())) as wrapped:
        assert cosines(wrapped, rows[:1])[0] == pytest.approx([0.6, 0.6])


def test_an_open_clip_model_is_scored_with_its_transform_and_tokenizer(tiny, rows):
    import open_clip

    name = f"local-dir:{tiny('open_clip')}"
    model, _, transform = open_clip.create_model_and_transforms(name, force_patch_dropout=0.5)
    tokenizer = open_clip.get_tokenizer(name)
    with wrap_in_memory(model.train(), (transform, tokenizer)) as wrapped:
        found = cosines(wrapped, rows)
    assert all(module.training for module in model.modules())
    expected = open_clip_cosines(model.eval(), transform, tokenizer, rows)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_what_cannot_be_scored_gets_a_message(clip):
    model, processor = clip
    for arguments, message in (
        ((model,), "needs its processor"),
        ((model, processor.tokenizer), "Cannot score a CLIPModel with a CLIPTokenizer"),
        (("siglip",), "Cannot score a str"),
    ):
        with pytest.raises(UsageError, match=message), wrap_in_memory(*arguments):
            pass
    assert model.training
