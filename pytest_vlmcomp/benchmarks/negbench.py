"""NegBench's multiple-choice task (Alhamoud et al. 2025): captions that affirm and deny."""

from typing import Literal

from pydantic import BaseModel, Field

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, ImageName, listed
from pytest_vlmcomp.sources.archives import VAL2017, ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest

VOC_URL = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/VOCtest_06-Nov-2007.tar"
VOC_MD5 = "b6e924de25625d8de591ea690078ad9f"  # Both as torchvision has them.
_VOC = ImageFolder((), "voc2007/JPEGImages", VOC_URL, kind="tar", checksum=VOC_MD5)
SUBSETS = {"coco": ("COCO_val", VAL2017), "voc": ("VOC2007", _VOC)}
_ADVICE = (
    "Get NegBench's *_mcq_llama3.1_rephrased.csv files from https://drive.google.com/drive/folders/"
    "1kSEq0mkV1t1T8GuOAM65iz_iAA7e5gxB and pass --vlm-data=DIR with them in DIR/negbench/. Their "
    "photos are downloaded, or can go in DIR/negbench/images/."
)


class _Entry(BaseModel):
    image_path: ImageName
    caption_0: Caption
    caption_1: Caption
    caption_2: Caption
    caption_3: Caption
    correct_answer: int = Field(ge=0, le=3)
    correct_answer_template: Literal["positive", "negative", "hybrid"]


def _sources(asked: SubsetRequest) -> list[Source]:
    stem, images = SUBSETS[asked.subset]
    file = AnnotationFile((f"negbench/{stem}_mcq_llama3.1_rephrased.csv",))
    own = ImageFolder((f"negbench/{images.path.name}", "negbench/images"), "negbench/images")
    return asked.from_files(file, [own, images], _read)


def _read(asked: SubsetRequest, document: object) -> Subset:
    examples, name = [], asked.subset
    for key, entry in listed(_Entry, document).items():
        captions = [entry.caption_0, entry.caption_1, entry.caption_2, entry.caption_3]
        captions.insert(0, captions.pop(entry.correct_answer))
        tags = (entry.correct_answer_template,)
        examples.append(asked.example(key, [entry.image_path], captions, tags=tags))
    parts = (Measure(f"{name}_{tag}", tag=tag) for tag in ("positive", "negative", "hybrid"))
    return Subset(name, tuple(examples), measures=(Measure(name), *parts))


BENCHMARK = Declaration({"coco": 5914, "voc": 5031}, _sources, advice=_ADVICE, demos="drawn")
