"""Checking that the shared path equals the plain one on this model."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.storage import cache_home, digest_of, write_text
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.generative.encoding import PromptEncoder, Question
from pytest_vlmcomp.models.generative.network import Network
from pytest_vlmcomp.models.generative.plain import PlainPath
from pytest_vlmcomp.models.generative.shared import SharedPath
from pytest_vlmcomp.prompting.prompt import Prompt

_FORMAT = 3
"""Raise it with any change to either path or to the probe, so that models are probed again."""
_TOLERANCES = {torch.bfloat16: 0.06, torch.float16: 0.02}
_FLOAT32_TOLERANCE = 0.002
_ENDINGS = (
    "a red cube to the left of a blue ball, which lies under a small green table by the window?",
    "two dogs that chase one cat up a tall tree, while nobody in the garden looks at them?",
)
_LAST_TOKENS = 16


def obstacle_to_sharing(
    network: Network, encoder: PromptEncoder, plain: PlainPath, shared: SharedPath, key: str | None
) -> str | None:
    """Why this model must take the plain path, or None. A pass is remembered under `key`."""
    record = cache_home() / "probes" / f"{digest_of([_FORMAT, key])}.json"
    if key is not None and record.exists():
        return None
    try:
        _refuse_long_range_features(network)
        difference = measure_difference(encoder, plain, shared)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    if not difference <= _TOLERANCES.get(network.dtype, _FLOAT32_TOLERANCE):
        return f"hidden states differed by {difference:.1%} on a test prompt"
    if key is not None:
        # A cache that cannot be written only costs another probe.
        with suppress(VlmcompError):
            write_text(record, json.dumps({"format": _FORMAT, "difference": difference}))
    return None


def measure_difference(encoder: PromptEncoder, plain: PlainPath, shared: SharedPath) -> float:
    """The relative difference of the hidden states of a prompt with one demonstration."""
    with tempfile.TemporaryDirectory() as folder:
        # Of two shapes, since a processor may fit each picture to the others of its prompt.
        shown, picture = _noise(Path(folder), 112, 140), _noise(Path(folder), 168, 112)
        prefix = ("Look at this.\n", shown, ". It shows noise.\n")
        raw = not encoder.chat.has_template
        prompts = [Prompt(prefix, ("Now ", picture, f"Is it {end}"), raw) for end in _ENDINGS]
        # The later branch of the trie is the one that a wrong mask or position would disturb.
        questions = sorted(encoder.questions(prompts), key=lambda question: question.tokens)
        ours, expected = _last_states(shared, questions), _last_states(plain, questions[-1:])
    if ours.shape != expected.shape:
        raise ValueError(f"a test prompt came to {len(ours)} tokens in place of {len(expected)}")
    errors = (ours - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-12)
    return float(torch.maximum(errors.mean(), errors[-_LAST_TOKENS:].mean()))


def _last_states(path: PlainPath | SharedPath, questions: list[Question]) -> Tensor:
    last = len(questions) - 1
    (states,) = (states for states in path.states(questions) if last in states.rows)
    return torch.cat([states.stem, states.hidden[states.rows[last].tolist()]]).float()


def _noise(folder: Path, width: int, height: int) -> Picture:
    pixels = np.random.default_rng(width).integers(0, 256, (8, 12, 3), dtype=np.uint8)
    path = folder / f"{width}.png"
    Image.fromarray(pixels).resize((width, height)).save(path)
    return Picture(path.name, str(path))


def _refuse_long_range_features(network: Network) -> None:
    """These act only on prompts longer than the probe's."""
    config = network.model.get_decoder().config
    kinds = set(getattr(config, "layer_types", None) or ())
    known = {"full_attention", "sliding_attention", *(x.layer_type for x in network.recurrent)}
    if unknown := kinds - known:
        raise NotImplementedError(f"it has {min(unknown)} layers")
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        raise NotImplementedError("its position encoding depends on the length of the prompt")
