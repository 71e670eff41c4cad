"""Image-text-to-text models from transformers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.generative.encoding import PromptEncoder, Question, Tokens
from pytest_vlmcomp.models.generative.head import Head
from pytest_vlmcomp.models.generative.network import Network
from pytest_vlmcomp.models.generative.plain import PlainPath
from pytest_vlmcomp.models.generative.probe import obstacle_to_sharing
from pytest_vlmcomp.models.generative.shared import SharedPath
from pytest_vlmcomp.prompting.prompt import Prompt, Reply


class HfGenerative:
    """Wraps a loaded model, whose weights must not change while the wrapper is in use."""

    def __init__(
        self, model: Any, processor: Any, *, share: bool = True, probe_key: str | None = None
    ) -> None:
        if getattr(model.config, "is_encoder_decoder", False):
            raise UsageError(f"{type(model).__name__} is an encoder-decoder, which is unsupported.")
        self.model, self.processor = model, processor
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._encoder = PromptEncoder(processor, context, _stop_tokens(model, processor))
        self._network = Network(model)
        self._head = Head(self._network)
        self.notes: tuple[str, ...] = ()
        plain = PlainPath(self._network, self._encoder, self._head)
        self._path = self._probed_path(plain, probe_key) if share else plain
        # Replies that grow side by side would each need a state of their own in every such layer.
        self._generating = plain if self._network.recurrent else self._path

    @property
    def shares(self) -> bool:
        """Whether prompts take the shared path."""
        return isinstance(self._path, SharedPath)

    def reuse_features(self, store: FeatureStore) -> None:
        if isinstance(self._path, SharedPath):
            self._path.features.reuse(store)

    def render(self, prompt: Prompt) -> str:
        return self._encoder.chat.render(prompt)

    def check_fits(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            # A broken picture or caption fails its own example when that is scored.
            with suppress(ExampleError):
                (question,) = self._encoder.questions([prompt])
                self._encoder.require_fit(question, self._encoder.length(question))

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> list[list[float]]:
        pairs = [
            (question, self._encoder.reply_tokens(question.prompt, answer))
            for question in self._encoder.questions(prompts)
            for answer in answers
        ]
        totals = iter(self._total_log_probs(pairs))
        return [[next(totals) for _ in answers] for _ in prompts]

    def reply_log_probs(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
        pairs = [
            (question, self._encoder.reply_tokens(question.prompt, reply))
            for question, reply in zip(self._encoder.questions(prompts), replies, strict=True)
        ]
        totals = self._total_log_probs(pairs)
        return [total / len(tokens) for total, (_, tokens) in zip(totals, pairs, strict=True)]

    def mean_logits(self, prompts: Sequence[Prompt], answer: str) -> list[float]:
        questions, places = _distinct(self._encoder.questions(prompts))
        tokens = [self._encoder.word_token(question.prompt, answer) for question in questions]
        means: dict[int, Tensor] = {}
        with self._network.borrowed():
            for states in self._path.states(questions):
                past, hidden = len(states.stem), torch.cat([states.stem, states.hidden])
                needed = {tokens[index] for index in states.rows}
                logits = {token: self._head.logit(hidden, token) for token in needed}
                for index, rows in states.rows.items():
                    own = send(np.concatenate([np.arange(past), past + rows]), hidden.device)
                    means[index] = logits[tokens[index]][own].mean()
        return torch.stack([means[place] for place in places]).tolist() if places else []

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Reply]:
        questions, places = _distinct(self._encoder.questions(prompts))
        with self._network.borrowed():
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
        with self._network.borrowed():
            for states in self._path.states(questions):
                read = [(index, reply) for index in states.rows for reply in replies[index]]
                rows = np.concatenate([states.rows[index][-len(reply) :] for index, reply in read])
                tokens = np.concatenate([reply for _, reply in read])
                values.append(self._head.log_probs(states.hidden, rows, tokens))
                order += read
        # Results leave the device only here, so that it is not waited for batch by batch.
        each = iter(torch.cat(values).tolist() if values else ())
        totals = {(index, reply): sum(next(each) for _ in reply) for index, reply in order}
        return [totals[place, reply] for place, (_, reply) in zip(places, pairs, strict=True)]

    def _probed_path(self, plain: PlainPath, key: str | None) -> PlainPath | SharedPath:
        parts = self._network, self._encoder, self._head
        with self._network.borrowed():
            # The probe has a path of its own, so that nothing of it stays in memory.
            obstacle = obstacle_to_sharing(
                self._network, self._encoder, plain, SharedPath(*parts), key
            )
        if obstacle is None:
            return SharedPath(*parts)
        self.notes = (
            "Every prompt runs whole, which is slower: work cannot be shared between prompts on "
            f"this model ({obstacle}).",
        )
        return plain


def _distinct(questions: Sequence[Question]) -> tuple[list[Question], list[int]]:
    """Questions that tokenise alike run once, so they tie exactly. Also each one's place."""
    places: dict[tuple[Tokens, Tokens], int] = {}
    found = [places.setdefault((q.tokens, q.forced), len(places)) for q in questions]
    return list(dict(zip(found, questions, strict=True)).values()), found


def _stop_tokens(model: Any, processor: Any) -> set[int]:
    configured = model.generation_config.eos_token_id
    stops = configured if isinstance(configured, list) else [configured]
    return {token for token in (*stops, processor.tokenizer.eos_token_id) if token is not None}
