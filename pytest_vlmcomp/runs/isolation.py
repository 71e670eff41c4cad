"""Scoring a batch so that one bad example, or too little memory, costs nothing else."""

import math
from collections.abc import Callable, Iterator, Sequence

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import PictureError
from pytest_vlmcomp.models.devices import is_out_of_memory, release_memory
from pytest_vlmcomp.scoring.scorer import Score

MOST_FAILING_IMAGES = 16
"""The run stops once the model has raised on this many images in a row."""

Attempt = Callable[[Sequence[Example]], Sequence[Score]]


class Isolator:
    """Remembers, for one model, how large a batch fits and how long it has been failing."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self._failing_images: set[str] = set()

    def score(
        self, examples: Sequence[Example], attempt: Attempt
    ) -> Iterator[dict[int, Score | str]]:
        """Yield each finished batch, as a map from position to a score or an error."""
        waiting = [list(range(len(examples)))]
        while waiting:
            places = waiting.pop()
            if len(places) > self.batch_size:
                waiting += _split(places, examples, self.batch_size)
                continue
            batch = [examples[place] for place in places]
            out_of_memory = False
            try:
                scores = attempt(batch)
            except VlmcompError:
                raise
            except PictureError as error:
                location = error.picture.location
                hit = [p for p in places if location in (i.location for i in examples[p].images)]
                if error.picture.crop is not None:
                    hit = [place for place in hit if error.picture in examples[place].images]
                if not hit:
                    raise UsageError(f"A demonstration is unusable. {error}") from error
                waiting += filter(None, [[place for place in places if place not in hit]])
                yield dict.fromkeys(hit, str(error))
            except (Exception, SystemExit) as error:  # Ctrl-C and a test's timeout go through.
                out_of_memory = is_out_of_memory(error)
                if len(places) == 1:
                    yield {places[0]: self._record_failure(batch[0], error)}
                else:
                    waiting += _split(places, examples, len(places) // 2)
            else:
                self._failing_images.clear()
                yield dict(zip(places, map(_finite, scores), strict=True))
            if out_of_memory:
                # Outside the except block, since its traceback keeps the tensors alive.
                release_memory()
                if len(places) > 1:
                    self.batch_size = len(places) // 2

    def _record_failure(self, example: Example, error: BaseException) -> str:
        if isinstance(error, ExampleError):
            return str(error)
        message = f"{type(error).__name__}: {error}"
        self._failing_images.add(example.images[0].name)
        if len(self._failing_images) >= MOST_FAILING_IMAGES:
            raise VlmcompError(
                f"The model failed on {MOST_FAILING_IMAGES} images in a row, last with {message}"
            ) from error
        return message


def _split(places: list[int], examples: Sequence[Example], size: int) -> list[list[int]]:
    """Cut after at most `size` places, between images if possible. The first part comes last."""
    images = [examples[place].images[0].name for place in places[: size + 1]]
    end = next((end for end in range(size, 0, -1) if images[end] != images[end - 1]), size)
    return [places[end:], places[:end]]


def _finite(score: Score) -> Score | str:
    if all(math.isfinite(value) for row in score.matrix for value in row):
        return score
    return f"The model gave a NaN or infinite score: {[list(row) for row in score.matrix]}"
