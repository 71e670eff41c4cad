"""Image-text-to-text models from transformers, sharing work if a probe shows that to be exact."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.memo import memo_file, remembered
from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.generative.codec import PromptCodec, Question, Tokens
from pytest_vlmcomp.models.generative.network import Network
from pytest_vlmcomp.models.generative.plain import PlainPath
from pytest_vlmcomp.models.generative.shared import SharedPath
from pytest_vlmcomp.models.spec import code_digest
from pytest_vlmcomp.prompting.prompt import Prompt, Reply

_TOLERANCES = {torch.bfloat16: 0.06, torch.float16: 0.02}
_ENDINGS = (
    "a red cube to the left of a blue ball, which lies under a small green table by the window?",
    "two dogs that chase one cat up a tall tree, while nobody in the garden looks at them?",
)
_LAST_TOKENS = 16


class HfGenerative:
    """Wraps a loaded model, whose weights must not change while the wrapper is in use."""

    def __init__(
        self, model: Any, processor: Any, *, share: bool = True, probe_key: str | None = None
    ) -> None:
        if getattr(model.config, "is_encoder_decoder", False):
            raise UsageError(f"{type(model).__name__} is an encoder-decoder, which is unsupported.")
        self.model, self.processor = model, processor
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._codec = PromptCodec(processor, context, _stop_tokens(model, processor))
        self._network = Network(model)
        self._path: PlainPath | SharedPath = PlainPath(self._network, self._codec)
        self.notes: tuple[str, ...] = ()
        plain = self._path
        if share and (reason := _why_not_shared(self._network, self._codec, probe_key)):
            self.notes = (
                "Every prompt runs whole, which is slower: work cannot be shared between prompts "
                f"on this model ({reason}).",
            )
        elif share:
            self._path = SharedPath(self._network, self._codec)
        # Shared decoding keeps no separate recurrent state for each reply.
        self._generating = plain if self._network.recurrent else self._path
        self.shares = self._path is not plain

    def reuse_features(self, store: FeatureStore) -> None:
        if isinstance(self._path, SharedPath):
            self._path.features.reuse(store)

    def render(self, prompt: Prompt) -> str:
        return self._codec.chat.render(prompt)

    def check_fits(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            # A broken picture or caption fails its own example when that is scored.
            with suppress(ExampleError):
                (question,) = self._codec.questions([prompt])
                self._codec.require_fit(question, self._codec.length(question))

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> list[list[float]]:
        pairs = [
            (question, self._codec.reply_tokens(question.prompt, answer))
            for question in self._codec.questions(prompts)
            for answer in answers
        ]
        totals = iter(self._total_log_probs(pairs))
        return [[next(totals) for _ in answers] for _ in prompts]

    def reply_log_probs(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
        pairs = [
            (question, self._codec.reply_tokens(question.prompt, reply))
            for question, reply in zip(self._codec.questions(prompts), replies, strict=True)
        ]
        totals = self._total_log_probs(pairs)
        return [total / len(tokens) for total, (_, tokens) in zip(totals, pairs, strict=True)]

    def mean_logits(self, prompts: Sequence[Prompt], answer: str) -> list[float]:
        questions, places = _distinct(self._codec.questions(prompts))
        tokens = [self._codec.word_token(question.prompt, answer) for question in questions]
        means: dict[int, Tensor] = {}
        with self._network.inference():
            for states in self._path.states(questions):
                past, hidden = len(states.prefix), torch.cat([states.prefix, states.hidden])
                needed = {tokens[index] for index in states.rows}
                logits = {token: self._network.head.logit(hidden, token) for token in needed}
                for index, rows in states.rows.items():
                    own = send(np.concatenate([np.arange(past), past + rows]), hidden.device)
                    means[index] = logits[tokens[index]][own].mean()
        return torch.stack([means[place] for place in places]).tolist() if places else []

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Reply]:
        questions, places = _distinct(self._codec.questions(prompts))
        with self._network.inference():
            replies = dict(self._generating.generate(questions, max_new_tokens))
        return [replies[place] for place in places]

    def _total_log_probs(self, pairs: Sequence[tuple[Question, Tokens]]) -> list[float]:
        """For each question, the log-probability that its reply starts with the tokens."""
        questions, places = _distinct([replace(q, forced=reply[:-1]) for q, reply in pairs])
        replies: list[dict[Tokens, None]] = [{} for _ in questions]
        for place, (_, reply) in zip(places, pairs, strict=True):
            replies[place][reply] = None
        order: list[tuple[int, Tokens]] = []
        values: list[Tensor] = []
        with self._network.inference():
            for states in self._path.states(questions):
                read = [(index, reply) for index in states.rows for reply in replies[index]]
                rows = np.concatenate([states.rows[index][-len(reply) :] for index, reply in read])
                tokens = np.concatenate([reply for _, reply in read])
                values.append(self._network.head.log_probs(states.hidden, rows, tokens))
                order += read
        # Copy results from the device only once, so that the batches do not wait for it.
        each = iter(torch.cat(values).tolist() if values else ())
        totals = {(index, reply): sum(next(each) for _ in reply) for index, reply in order}
        return [totals[place, reply] for place, (_, reply) in zip(places, pairs, strict=True)]


def _distinct(questions: Sequence[Question]) -> tuple[list[Question], list[int]]:
    """Return the distinct questions, and each one's index among them. Duplicates tie exactly."""
    places: dict[tuple[Tokens, Tokens], int] = {}
    found = [places.setdefault((q.tokens, q.forced), len(places)) for q in questions]
    return list(dict(zip(found, questions, strict=True)).values()), found


def _stop_tokens(model: Any, processor: Any) -> set[int]:
    configured = model.generation_config.eos_token_id
    stops = configured if isinstance(configured, list) else [configured]
    return {token for token in (*stops, processor.tokenizer.eos_token_id) if token is not None}


def _why_not_shared(network: Network, codec: PromptCodec, key: str | None) -> str | None:
    """Why this model must take the plain path, or None. A pass is remembered under `key`."""
    try:
        with network.inference():
            probe = partial(_probe, network, codec)
            remembered(memo_file("probe", key, code_digest("models")), probe) if key else probe()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return None


def _probe(network: Network, codec: PromptCodec) -> float:
    """Run a test prompt both ways. Return the relative error, or raise if it is too large."""
    _refuse_long_range_features(network)
    plain, shared = PlainPath(network, codec), SharedPath(network, codec)
    with tempfile.TemporaryDirectory() as folder:
        # Of two shapes, since a processor may fit each picture to the others of its prompt.
        shown, picture = _noise(Path(folder), 112, 140), _noise(Path(folder), 168, 112)
        prefix = ("Look at this.\n", shown, ". It shows noise.\n")
        raw = not codec.chat.has_template
        prompts = [Prompt(prefix, ("Now ", picture, f"Is it {end}"), raw) for end in _ENDINGS]
        # The later branch of the trie is the one that a wrong mask or position would disturb.
        questions = sorted(codec.questions(prompts), key=lambda question: question.tokens)
        ours, expected = _last_states(shared, questions), _last_states(plain, questions[-1:])
    if ours.shape != expected.shape:
        raise ValueError(f"a test prompt came to {len(ours)} tokens in place of {len(expected)}")
    errors = (ours - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-12)
    difference = float(torch.maximum(errors.mean(), errors[-_LAST_TOKENS:].mean()))
    if not difference <= _TOLERANCES.get(network.dtype, 0.002):
        raise ValueError(f"hidden states differed by {difference:.1%} on a test prompt")
    return difference


def _last_states(path: PlainPath | SharedPath, questions: list[Question]) -> Tensor:
    last = len(questions) - 1
    (states,) = (states for states in path.states(questions) if last in states.rows)
    return torch.cat([states.prefix, states.hidden[states.rows[last].tolist()]]).float()


def _noise(folder: Path, width: int, height: int) -> Picture:
    pixels = np.random.default_rng(width).integers(0, 256, (8, 12, 3), dtype=np.uint8)
    path = folder / f"{width}.png"
    Image.fromarray(pixels).resize((width, height)).save(path)
    return Picture(path.name, str(path))


def _refuse_long_range_features(network: Network) -> None:
    """Refuse features that act only on prompts longer than the probe's."""
    config = network.model.get_decoder().config
    kinds = set(getattr(config, "layer_types", None) or ())
    known = {"full_attention", "sliding_attention", *(x.layer_type for x in network.recurrent)}
    if unknown := kinds - known:
        raise NotImplementedError(f"it has {min(unknown)} layers")
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        raise NotImplementedError("its position encoding depends on the length of the prompt")
