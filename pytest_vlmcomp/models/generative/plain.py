"""The plain path: whole prompts in padded batches, through the processor and the model."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL.Image import Image
from transformers import GenerationConfig

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.models.devices import prefetched
from pytest_vlmcomp.models.generative.codec import PER_TOKEN, PromptCodec, Question
from pytest_vlmcomp.models.generative.network import Network, States
from pytest_vlmcomp.prompting.prompt import Reply


class PlainPath:
    def __init__(self, network: Network, codec: PromptCodec) -> None:
        self._network, self._codec = network, codec
        self._padding = codec.processor.tokenizer.pad_token_id

    def states(self, questions: Sequence[Question]) -> Iterator[States]:
        # Padding on the right moves no token, so every architecture gets its usual positions.
        for batch, inputs in self._batches(questions, "right", self._network.token_budget, 0):
            lengths = _append_forced(inputs, batch)
            width = inputs["input_ids"].shape[1]
            # Prompt tuning puts tokens of its own in front.
            hidden = self._network.hidden_states(self._network.place(inputs))[:, -width:]
            rows = [row * width + np.arange(length) for row, length in enumerate(lengths)]
            yield hidden.flatten(0, 1), dict(zip(batch, rows, strict=True))

    def generate(self, questions: Sequence[Question], wanted: int) -> dict[Question, Reply]:
        replies, budget = {}, self._network.generation_budget
        for batch, inputs in self._batches(questions, "left", budget, wanted):
            lengths = inputs["attention_mask"].sum(1).tolist()
            rooms = [self._codec.room(length, wanted) for length in lengths]
            # Ignore the checkpoint's sampling, penalties, banned tokens and minimum lengths.
            greedy = patch.object(self._network.model, "generation_config", GenerationConfig())
            with self._network.head.in_float32(), greedy:
                output = self._network.model.generate(
                    **self._network.place(inputs),
                    max_new_tokens=max(rooms),
                    eos_token_id=sorted(self._codec.stops) or None,
                    pad_token_id=self._padding,
                    use_cache=True,
                )
            written = output[:, inputs["input_ids"].shape[1] :].tolist()
            for question, tokens, room in zip(batch, written, rooms, strict=True):
                replies[question] = self._codec.reply(tokens[:room])
        return replies

    def _batches(
        self, questions: Sequence[Question], side: str, budget: int, extra: int
    ) -> Iterator[tuple[list[Question], dict[str, Any]]]:
        """Batch prompts by length within `budget` tokens, counting `extra` more for each."""
        codec = self._codec
        lengths = {question: codec.length(question) for question in questions}
        # Processors pad pictures to the largest of a batch, which can change what a model sees.
        kinds = {q: (q.prompt.raw, [codec.layout(v).shapes for v in q.views]) for q in questions}
        batches: list[list[Question]] = []
        for question in sorted(questions, key=lambda q: (kinds[q], lengths[q])):
            if (
                batches
                and self._padding is not None
                and kinds[batches[-1][0]] == kinds[question]
                and (len(batches[-1]) + 1) * (lengths[question] + extra) <= budget
            ):
                batches[-1].append(question)
            else:
                batches.append([question])

        with prefetched(_decode_pictures, batches, ahead=2) as decoded:
            for batch, images in zip(batches, decoded, strict=True):
                inputs = codec.processor(
                    text=[question.text for question in batch],
                    images=images if any(images) else None,
                    add_special_tokens=codec.adds_start_token(batch[0].text),
                    padding=len(batch) > 1,
                    padding_side=side,
                    return_tensors="pt",
                )
                yield batch, dict(inputs)


def _decode_pictures(batch: Sequence[Question]) -> list[list[Image]]:
    decode = cache(Picture.open)
    return [list(map(decode, question.prompt.pictures)) for question in batch]


def _append_forced(inputs: dict[str, Any], batch: Sequence[Question]) -> list[int]:
    """Write each question's forced tokens after its prompt, and return the new lengths."""
    lengths: list[int] = inputs["attention_mask"].sum(1).tolist()
    extra = max(len(question.forced) for question in batch)
    for name in inputs.keys() & PER_TOKEN:
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, extra))
    for row, (question, length) in enumerate(zip(batch, lengths, strict=True)):
        forced = slice(length, length + len(question.forced))
        inputs["input_ids"][row, forced] = torch.tensor(question.forced)
        inputs["attention_mask"][row, forced] = 1
    if (seen := inputs.get("cross_attention_mask")) is not None:
        # The reply sees the pictures that the prompt's last token sees.
        places = torch.arange(inputs["input_ids"].shape[1])
        inputs["cross_attention_mask"] = torch.stack(
            [own[places.clamp(max=length - 1)] for own, length in zip(seen, lengths, strict=True)]
        )
    return [length + len(question.forced) for question, length in zip(batch, lengths, strict=True)]
