"""Image-text-to-text models from transformers. Prompts share work if a probe finds that exact."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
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
        self._plain = PlainPath(self._network, self._codec)
        self.notes: tuple[str, ...] = ()
        if share and (reason := _why_not_shared(self._network, self._codec, probe_key)):
            self.notes = (
                "Every prompt runs whole, which is slower: work cannot be shared between prompts "
                f"on this model ({reason}).",
            )
        self.shares = share and not self.notes
        self._path = SharedPath(self._network, self._codec) if self.shares else self._plain

    def reuse_features(self, store: FeatureStore) -> None:
        if isinstance(self._path, SharedPath):
            self._path.features.reuse(store)

    def render(self, prompt: Prompt) -> str:
        return self._codec.chat.render(prompt)

    def check_fits(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            # A broken picture or caption fails its own example when that is scored.
            with suppress(ExampleError):
                self._codec.length(*self._codec.questions([prompt]))

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> list[list[float]]:
        found = iter(self._token_log_probs(product(self._codec.questions(prompts), answers)))
        return [[sum(next(found)) for _ in answers] for _ in prompts]

    def reply_log_probs(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
        found = self._token_log_probs(zip(self._codec.questions(prompts), replies, strict=True))
        return [sum(values) / len(values) for values in found]

    def mean_logits(self, prompts: Sequence[Prompt], answer: str) -> list[float]:
        questions = self._codec.questions(prompts)
        tokens = {q: self._codec.word_token(q.prompt, answer) for q in questions}
        means = {}
        with self._network.inference():
            for hidden, rows in self._path.states(list(tokens)):
                needed = {tokens[question] for question in rows}
                logits = {token: self._network.head.logit(hidden, token) for token in needed}
                for question, own in rows.items():
                    means[question] = logits[tokens[question]][send(own, hidden.device)].mean()
        return torch.stack([means[question] for question in questions]).tolist() if means else []

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Reply]:
        questions = self._codec.questions(prompts)
        # Shared decoding keeps no separate recurrent state for each reply.
        path = self._plain if self._network.recurrent else self._path
        with self._network.inference():
            replies = path.generate(list(dict.fromkeys(questions)), max_new_tokens)
        return [replies[question] for question in questions]

    def _token_log_probs(self, pairs: Iterable[tuple[Question, str]]) -> list[list[float]]:
        """For each question and reply, the log-probability of each of the reply's tokens."""
        asked = []
        replies: dict[Question, set[Tokens]] = {}
        for question, text in pairs:
            reply = self._codec.reply_tokens(question.prompt, text)
            forced = replace(question, forced=reply[:-1])
            asked.append((forced, reply))
            replies.setdefault(forced, set()).add(reply)
        order, values = [], []
        with self._network.inference():
            for hidden, rows in self._path.states(list(replies)):
                read = [(question, reply) for question in rows for reply in replies[question]]
                places = np.concatenate([rows[question][-len(reply) :] for question, reply in read])
                tokens = np.concatenate([reply for _, reply in read])
                values.append(self._network.head.log_probs(hidden, places, tokens))
                order += read
        # Copy results from the device only once, so that the batches do not wait for it.
        each = iter(torch.cat(values).tolist() if values else ())
        found = {(question, reply): [next(each) for _ in reply] for question, reply in order}
        return [found[pair] for pair in asked]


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
        # The shapes differ, since a processor may pad a picture to match others in its prompt.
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
    # A fault in the branch alone would be diluted by all the tokens that come before it.
    difference = float(torch.maximum(errors.mean(), errors[-_LAST_TOKENS:].mean()))
    if not difference <= _TOLERANCES.get(network.dtype, 0.002):
        raise ValueError(f"hidden states differed by {difference:.1%} on a test prompt")
    return difference


def _last_states(path: PlainPath | SharedPath, questions: list[Question]) -> Tensor:
    """Run all the questions, and return the hidden states of the last one's tokens."""
    last = questions[-1]
    ((hidden, rows),) = (states for states in path.states(questions) if last in states[1])
    return hidden[rows[last].tolist()].float()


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
