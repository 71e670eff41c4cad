"""What a model must offer. `py:MODULE:FACTORY` returns an object with one or more of these.

The built-in models may also have these, which a run uses where it finds them:

- `notes`: what the user should know about how the model runs.
- `check_fits(prompts)`: raises UsageError if one is longer than the context.
- `render(prompt)`: the text that is tokenised, chat template included.
- `reuse_features(store)`: from then on, look in the store before running a tower.
- `take_usage()`: counts, such as requests and tokens, since the last call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from pytest_vlmcomp.prompting.prompt import Prompt, Reply

if TYPE_CHECKING:
    from PIL.Image import Image


@runtime_checkable
class ContrastiveModel(Protocol):
    """Scored by cosine. Each method returns one row per input: an array, a tensor or lists."""

    def encode_images(self, images: Sequence[Image]) -> Any: ...

    def encode_texts(self, texts: Sequence[str]) -> Any: ...


@runtime_checkable
class AnsweringModel(Protocol):
    """Serves the `choice` and `yes` scorers."""

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> Sequence[Sequence[float] | None]:
        """For each prompt, log P(the reply starts with each answer), or None if unreadable."""


@runtime_checkable
class GeneratingModel(Protocol):
    """Serves the `generate` scorer."""

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> Sequence[Reply | str]:
        """Reply greedily, in fewer tokens where the context has no room for more."""


@runtime_checkable
class LikelihoodModel(Protocol):
    """Serves the `likelihood` scorer."""

    def reply_log_probs(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> Sequence[float]:
        """For each prompt, the mean log-probability of the tokens of its reply."""


@runtime_checkable
class LogitModel(Protocol):
    """Serves the `mean-yes-logit` scorer."""

    def mean_logits(self, prompts: Sequence[Prompt], answer: str) -> Sequence[float]:
        """For each prompt, the raw logit of the answer's token averaged over all positions."""
