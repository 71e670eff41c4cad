"""The plain path: whole prompts in padded batches, through the processor and the model."""

from collections.abc import Iterator, Sequence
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
        for members, inputs in self._batches(questions, "right", self._network.token_budget, 0):
            lengths = _append_forced(inputs, [questions[index] for index in members])
            width = inputs["input_ids"].shape[1]
            # Prompt tuning puts tokens of its own in front.
            hidden = self._network.hidden_states(self._network.place(inputs))[:, -width:]
            rows = {
                index: row * width + np.arange(lengths[row]) for row, index in enumerate(members)
            }
            yield States(hidden.flatten(0, 1), rows, hidden[0, :0])

    def generate(self, questions: Sequence[Question], wanted: int) -> Iterator[tuple[int, Reply]]:
        budget = self._network.generation_budget
        for members, inputs in self._batches(questions, "left", budget, wanted):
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
            replies = output[:, inputs["input_ids"].shape[1] :].tolist()
            for index, tokens, room in zip(members, replies, rooms, strict=True):
                yield index, self._codec.reply(tokens[:room])

    def _batches(
        self, questions: Sequence[Question], side: str, budget: int, extra: int
    ) -> Iterator[tuple[list[int], dict[str, Any]]]:
        def decode(members: list[int]) -> dict[Picture, Image]:
            pictures = (picture for i in members for picture in questions[i].prompt.pictures)
            return {picture: picture.open() for picture in dict.fromkeys(pictures)}

        batches = self._plan_batches(questions, budget, extra)
        with prefetched(decode, batches, ahead=2) as decoded:
            for members, images in zip(batches, decoded, strict=True):
                batch = [questions[index] for index in members]
                shown = [[images[picture] for picture in one.prompt.pictures] for one in batch]
                inputs = self._codec.processor(
                    text=[question.text for question in batch],
                    images=shown if images else None,
                    add_special_tokens=self._codec.adds_start_token(batch[0].text),
                    padding=len(batch) > 1,
                    padding_side=side,
                    return_tensors="pt",
                )
                yield members, dict(inputs)

    def _plan_batches(
        self, questions: Sequence[Question], budget: int, extra: int
    ) -> list[list[int]]:
        """Batch prompts of one kind by length, having checked that all of them fit the context."""
        lengths = [self._codec.length(question) for question in questions]
        # Processors pad pictures to the largest of a batch, which can change what a model sees.
        kinds = [(question.prompt.raw, self._codec.sizes(question)) for question in questions]
        batches: list[list[int]] = []
        for index in sorted(range(len(questions)), key=lambda i: (kinds[i], lengths[i])):
            self._codec.require_fit(questions[index], lengths[index])
            if (
                batches
                and self._padding is not None
                and kinds[batches[-1][0]] == kinds[index]
                and (len(batches[-1]) + 1) * (lengths[index] + extra) <= budget
            ):
                batches[-1].append(index)
            else:
                batches.append([index])
        return batches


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
