"""ColorSwap's test split (Burapacheep et al. 2024): two images whose colours are swapped."""

from pytest_vlmcomp.sources.annotations import AnnotationFile
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest, plain_reader
from pytest_vlmcomp.sources.parquet import HubCopy

REPO, REVISION = "stanfordnlp/colorswap", "main"  # No commit of it is known.
_FILES = "its test.json and images/, or test*.parquet,"
_ADVICE = f"First accept its terms at https://huggingface.co/datasets/{REPO} and set HF_TOKEN."


def _sources(asked: SubsetRequest) -> list[Source]:
    copy = HubCopy(REPO, REVISION, ("image_1", "image_2"), asked.rows)
    read = plain_reader(copy.image_columns, ["caption_1", "caption_2"], ["image_source"], "id")
    if asked.own(file := AnnotationFile(("colorswap/test.json",))):
        return asked.from_files(file, [ImageFolder(("colorswap",), "colorswap")], read)
    return asked.from_parquet(copy, read)


BENCHMARK = Declaration({"pairs": 300}, _sources, _FILES, _ADVICE)
