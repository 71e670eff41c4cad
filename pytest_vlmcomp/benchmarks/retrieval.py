"""`retrieval:SOURCE`: each true caption of an image must beat the captions of other images."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Example, Subset, words_of
from pytest_vlmcomp.examples.picture import Picture, PictureError, source_digest
from pytest_vlmcomp.examples.sampling import limit_rows
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.tables.loading import table_name
from pytest_vlmcomp.tables.photos import Photos
from pytest_vlmcomp.tables.reference import TableRef

FALSE_CAPTIONS = 49


@dataclass(frozen=True, slots=True)
class RetrievalRef:
    source: str | TableRef
    """Text is a built-in `NAME` or `NAME/SUBSET`."""

    @property
    def benchmark_name(self) -> str:
        own = self.source if isinstance(self.source, str) else table_name(self.source)
        return f"{own.replace('/', '-')}-retrieval"


def photos_of(benchmark: Benchmark) -> Photos:
    found: defaultdict[Picture, dict[str, None]] = defaultdict(dict)
    for example in (example for subset in benchmark.subsets for example in subset.examples):
        for i, picture in enumerate(example.images):
            true = (text for c, text in enumerate(example.captions) if example.shape.is_true(i, c))
            found[picture].update(dict.fromkeys(true))
    return Photos({picture: tuple(texts) for picture, texts in found.items()}, benchmark.notes)


def retrieval_benchmark(
    ref: RetrievalRef,
    photos: Photos,
    request: DataRequest,
    may_be_true: Callable[[Picture, str], bool] | None = None,
) -> Benchmark:
    """A row for each image and distinct true caption.

    The distinct captions stand in a circle, in an order set by the seed. A row takes those that
    follow its own seeded place, so the source's order does not matter, and a new photo changes
    few rows. A limit leaves out rows, and none of the captions that the rest must beat.
    """
    name = ref.benchmark_name

    @cache
    def place_of(caption: str) -> str:
        """The same for captions that differ only in case and punctuation."""
        return digest_of([request.seed, words_of(caption)])

    everything = {caption for captions in photos.captions.values() for caption in captions}
    spellings = {place_of(caption): caption for caption in sorted(everything)}
    circle = sorted(spellings)
    rows = [
        Example(
            name, "all", digest_of([picture.name, picture.crop, text])[:12], (picture,), (text,)
        )
        for picture, captions in photos.captions.items()
        for text in {place_of(caption): caption for caption in sorted(captions)}.values()
    ]
    rows.sort(key=lambda row: (row.images[0].name, row.id))
    source = ref.source if isinstance(ref.source, str) else ref.source.location
    subset = Subset("all", tuple(rows), source=source, ranks_captions=True)
    subset = limit_rows(subset, request.limit, request.seed)
    true_of = _true_captions(photos.captions, {row.images[0] for row in subset.examples})

    def false_captions(row: Example) -> Iterator[str]:
        picture, start = row.images[0], bisect(circle, digest_of([request.seed, row.id]))
        true = set(map(place_of, true_of[picture]))
        for index in range(start - len(circle), start):
            caption = spellings[circle[index]]
            if circle[index] not in true and not (may_be_true and may_be_true(picture, caption)):
                yield caption

    examples = tuple(
        replace(row, captions=(*row.captions, *false))
        for row in subset.examples
        if (false := sorted(islice(false_captions(row), FALSE_CAPTIONS)))
    )
    if not examples:
        raise UsageError(f"Retrieval needs images with different captions, and {source} has none.")
    notes = tuple(f"{name}: {note}" for note in photos.notes)
    return Benchmark(name, ("all",), (replace(subset, examples=examples),), notes=notes)


def _true_captions(
    captions: Mapping[Picture, tuple[str, ...]], wanted: Collection[Picture]
) -> dict[Picture, set[str]]:
    """For each wanted picture, the captions of all copies and crops of its image."""
    sizes = {picture: _file_size(picture) for picture in captions}
    wanted_sizes = {sizes[picture] for picture in wanted}
    by_content: defaultdict[str, set[str]] = defaultdict(set)
    found = {}
    # A file of another size is no copy, so a small sample of a large source reads few files.
    for picture in (picture for picture in captions if sizes[picture] in wanted_sizes):
        content = picture.location
        with suppress(PictureError):  # Scoring reports it.
            content = source_digest(picture)
        by_content[content].update(captions[picture])
        found[picture] = by_content[content]
    return found


def _file_size(picture: Picture) -> int | None:
    with suppress(OSError, ValueError):
        return Path(picture.location).stat().st_size
    return None
