"""What's Up (Kamath et al. 2023): captions that differ in one preposition."""

from collections import Counter
from dataclasses import replace

from pydantic import BaseModel, Field

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, ImageName, listed
from pytest_vlmcomp.sources.archives import VAL2017, ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest
from pytest_vlmcomp.sources.downloads import DRIVE_URL

ARCHIVES = {
    "controlled_images": "19KGYVQjrV3syb00GgcavB2nZTW5NXX0H",
    "controlled_clevr": "13jdBpg8t3NqW3jrL6FK8HO93vwsUjDxG",
    "vg_images": "1idW7Buoz7fQm4-670n-oERw9U-2JLJvE",
}
_A, _B, _VG = (
    ImageFolder((f"whatsup/{name}",), f"whatsup/{name}", DRIVE_URL.format(drive_id), kind="tar")
    for name, drive_id in ARCHIVES.items()
)
_COCO = replace(VAL2017, own=("whatsup/val2017", *VAL2017.own))
SUBSETS = {
    "a": (412, "controlled_images_dataset.json", "1ap8mmmpQjLIjPGuplkpBgc1hoEHCj4hm", _A),
    "b": (408, "controlled_clevr_dataset.json", "1unNNosLbdy9NDjgj4l8fsQP3WiAAGA6z", _B),
    "coco_one": (2247, "coco_qa_one_obj.json", "1RsMdpE9mmwnK4zzMPpC1-wTU_hNis-dq", _COCO),
    "coco_two": (440, "coco_qa_two_obj.json", "1TCEoM0mgFmz8T4cF7PQ3XJmO6JjtiQ-s", _COCO),
    "vg_one": (1160, "vg_qa_one_obj.json", "1ARMRzRdohs9QTr1gpIfzyUzvW20wYp_p", _VG),
    "vg_two": (291, "vg_qa_two_obj.json", "1sjVG5O3QMY8s118k7kQM8zzDZH12i_95", _VG),
}


class _Entry(BaseModel):
    image_path: ImageName
    """Such as mug_left_of_table.jpeg."""
    caption_options: list[Caption] = Field(min_length=4, max_length=4)

    def bundles(self) -> tuple[str, str]:
        parts = self.image_path.split("_")
        objects = f"{parts[0]} {parts[-1]}"
        return objects, f"{objects} {'across' if parts[1:2] in (['left'], ['right']) else 'along'}"


def _sources(asked: SubsetRequest) -> list[Source]:
    _, name, drive_id, images = SUBSETS[asked.subset]
    url = DRIVE_URL.format(drive_id)
    file = AnnotationFile((f"whatsup/{name}",), url, "the authors' Drive files")
    return asked.from_files(file, [images], _read_staged if images in (_A, _B) else _read_natural)


def _read_staged(asked: SubsetRequest, document: object) -> Subset:
    entries = listed(_Entry, document)
    sizes = Counter(bundle for entry in entries.values() for bundle in entry.bundles())
    examples, name = [], asked.subset
    for key, entry in entries.items():
        # Part of a set or a pair would be easier than the whole, so it is in neither measure.
        set_, pair = entry.bundles()
        full = (set_ if sizes[set_] == 4 else "", pair if sizes[pair] == 2 else "")
        examples.append(asked.example(key, [entry.image_path], entry.caption_options, bundles=full))
    measures = Measure(name), Measure(f"{name}_pair", bundle=1), Measure(f"{name}_set", bundle=0)
    return Subset(name, tuple(examples), measures=measures)


def _read_natural(asked: SubsetRequest, document: object) -> Subset:
    digits = 12 if asked.subset.startswith("coco") else 1
    examples = (
        asked.example(key, [f"{photo:0{digits}}.jpg"], captions)
        for key, (photo, *captions) in listed(tuple[int, Caption, Caption], document).items()
    )
    return Subset(asked.subset, tuple(examples))


_SIZES = {name: rows for name, (rows, *_) in SUBSETS.items()}
BENCHMARK = Declaration(_SIZES, _sources, "its JSON files and their image folders", demos="drawn")
