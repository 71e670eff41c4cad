"""Time a contrastive model on SugarCrepe against CLIP_benchmark.

    pip install --no-deps clip-benchmark==1.6.2
    python -m perf.contrastive DATA [--siglip FOLDER] [--images N] [--profile]

`--no-deps` leaves out what only its other tasks import. DATA holds `sugarcrepe/`, and FOLDER is
SigLIP-B/16 for `open_clip:local-dir:`. Without it the model is ViT-B-32, with random weights.

Both sides use the same checkpoint, dtype, rows and threads, decode their own images, and leave
loading out. Nothing is cached. The peer runs its own data set, batch size and evaluation loop. Its
loader starts no processes, which would count against it on few rows. Exits 1 below the target.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import open_clip
import torch
from clip_benchmark.datasets.builder import get_dataset_collate_fn
from clip_benchmark.datasets.sugar_crepe import SugarCrepe
from clip_benchmark.metrics import image_caption_selection
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from perf.racing import in_calls, median_ratio, parser_for, print_profile, seconds_of, typical_rows
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.contrastive.embedder import Embedder
from tests.support.contrastive_scoring import cosines, loaded

PEER_BATCH = 64
"""The default of `clip_benchmark eval`."""


def write_sugarcrepe(rows: Sequence[Example], data: Path, into: Path) -> Path:
    """As one subset, so that the peer's batches are as full as on the whole benchmark."""
    (folder := into / "sugarcrepe").mkdir()
    (folder / "val2017").symlink_to(data / "sugarcrepe" / "val2017")
    keys = ("filename", "caption", "negative_caption")
    cells = [(Path(row.images[0].location).name, *row.captions) for row in rows]
    entries = {n: dict(zip(keys, row, strict=True)) for n, row in enumerate(cells)}
    (folder / "add_obj.json").write_text(json.dumps(entries))
    return folder / "add_obj.json"


def random_vit_b_32(folder: Path) -> Path:
    folder.mkdir()
    torch.manual_seed(0)
    config = {"model_cfg": open_clip.get_model_config("ViT-B-32")}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    weights = open_clip.create_model("ViT-B-32").state_dict()
    save_file(weights, folder / "open_clip_model.safetensors")
    return folder


def our_scoring(name: str, rows: Sequence[Example], dtype: str) -> Callable[[], float]:
    encoder = loaded(f"open_clip:{name}", dtype=dtype).encoder

    def accuracy(rows: Sequence[Example]) -> float:
        model = Embedder(encoder)
        true, false = np.concatenate([cosines(model, call) for call in in_calls(rows)]).T
        return float(np.mean(true > false))

    accuracy(rows[:1])
    return lambda: accuracy(rows)


def peers_scoring(name: str, subset: Path, dtype: str) -> Callable[[], float]:
    amp = dtype == "bfloat16"  # Its loop does not cast the pixels.
    model, _, transform = open_clip.create_model_and_transforms(
        name, precision="pure_bf16" if amp else "fp32"
    )
    tokenizer, collate = open_clip.get_tokenizer(name), get_dataset_collate_fn("sugar_crepe")
    rows = SugarCrepe(subset.with_name("val2017"), subset, transform)

    def accuracy(batches) -> float:
        with redirect_stderr(StringIO()):  # Its progress bars.
            metrics = image_caption_selection.evaluate(model.eval(), batches, tokenizer, "cpu", amp)
        return metrics["text_acc"]

    accuracy([collate([rows[0]])])
    return lambda: accuracy(DataLoader(rows, PEER_BATCH, collate_fn=collate))


def main() -> int:
    parser = parser_for(__doc__, images=14)
    parser.add_argument("--siglip", type=Path)
    parser.add_argument("--profile", action="store_true", help="of our side, in place of the race")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = typical_rows(args.data, args.images, args.seed)
        subset = write_sugarcrepe(rows, args.data, Path(scratch))
        name = f"local-dir:{args.siglip or random_vit_b_32(Path(scratch, 'vit-b-32'))}"
        ours = our_scoring(name, rows, args.dtype)
        if args.profile:
            print_profile(ours, args.dtype)
            return 0
        sides = peers_scoring(name, subset, args.dtype), ours

        def once(_: int) -> tuple[float, float]:
            right: list[float] = []
            theirs, own = (seconds_of(lambda side=side: right.append(side())) for side in sides)
            print(f"  {right[0]:.1%} and {right[1]:.1%} right,", end="")
            return theirs, own

        target = 2.3 if args.siglip else 10
        return (
            median_ratio(f"Against CLIP_benchmark (target {target})", args.repeats, once) < target
        )


if __name__ == "__main__":
    sys.exit(main())
