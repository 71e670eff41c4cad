"""Time contrastive models on SugarCrepe against CLIP_benchmark.

    pip install --no-deps clip-benchmark==1.6.2
    python perf/contrastive.py DATA --siglip FOLDER [--images N] [--dtype float32]

`--no-deps` leaves out what only its other tasks import. DATA holds `sugarcrepe/`, and FOLDER is
SigLIP-B/16 for `open_clip:local-dir:`. ViT-B-32 has random weights.

Both sides use the same checkpoint, rows and threads, decode their own images, and leave loading
out. Nothing is cached. The peer runs its own data set, loader settings and evaluation loop. In
bfloat16 it runs twice: as its command does, with float32 weights under autocast, and with the
weights cast to bfloat16, as ours are.
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from contextlib import redirect_stderr
from dataclasses import dataclass
from importlib.metadata import version
from io import StringIO
from pathlib import Path

import open_clip
import torch
from clip_benchmark.datasets.builder import get_dataset_collate_fn
from clip_benchmark.datasets.sugar_crepe import SugarCrepe
from clip_benchmark.metrics import image_caption_selection
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from pytest_vlmcomp import evaluate
from pytest_vlmcomp.models.contrastive.embedder import Embedder
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.loading import load_model
from pytest_vlmcomp.models.resolve import resolve_specs

TARGETS = {"SigLIP-B/16": 3.5, "ViT-B-32": 8.0}
PEER_LOADER = {"batch_size": 64, "num_workers": 4}
"""The defaults of `clip_benchmark eval`."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    """With those of the loader's processes."""
    accuracy: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.accuracy:.1f}% right"


class TimedEncoder:
    """Adds up the time inside the towers."""

    def __init__(self, encoder) -> None:
        self._encoder = encoder
        self.seconds = 0.0

    def __getattr__(self, name: str):
        return getattr(self._encoder, name)

    def embed_tokens(self, keys):
        return self._timed(self._encoder.embed_tokens, keys)

    def embed_prepared(self, prepared):
        return self._timed(self._encoder.embed_prepared, prepared)

    def _timed(self, tower, inputs):
        start = time.perf_counter()
        vectors = tower(inputs)
        self.seconds += time.perf_counter() - start
        return vectors


def timed(score) -> Timing:
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    accuracy = score()
    return Timing(time.perf_counter() - start, sum(os.times()[:4]) - cpu_start, accuracy)


def first_images(data: Path, count: int | None, into: Path) -> str:
    """Write every row of the first images by name as a SugarCrepe of its own, and describe it."""
    source, folder = data.resolve() / "sugarcrepe", into / "sugarcrepe"
    subsets = {path.name: json.loads(path.read_bytes()) for path in source.glob("*.json")}
    names = sorted({row["filename"] for rows in subsets.values() for row in rows.values()})
    images, total = set(names[:count]), 0
    folder.mkdir()
    (folder / "val2017").symlink_to(source / "val2017")
    for name, rows in subsets.items():
        if kept := {key: row for key, row in rows.items() if row["filename"] in images}:
            (folder / name).write_text(json.dumps(kept))
            total += len(kept)
    return f"{total} rows on {len(images)} images"


def random_vit_b_32(folder: Path) -> Path:
    folder.mkdir()
    torch.manual_seed(0)
    config = {"model_cfg": open_clip.get_model_config("ViT-B-32")}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    weights = open_clip.create_model("ViT-B-32").state_dict()
    save_file(weights, folder / "open_clip_model.safetensors")
    return folder


def time_ours(checkpoint: Path, data: Path, dtype: str) -> tuple[Timing, float]:
    """Also the share of the time that is inside forward passes."""
    text = f"open_clip:local-dir:{checkpoint}"
    (spec,) = resolve_specs([text], [], base_url=None, trust_remote_code=False)
    model = load_model(spec, choose_runtime(spec, "cpu", dtype))
    evaluate(model, "shapes", limit=1)  # Imports belong to loading.
    encoder = TimedEncoder(model.encoder)

    def score() -> float:
        outcomes = evaluate(Embedder(encoder), "sugarcrepe", data_dir=data).outcomes
        return 100 * sum(outcome.correct for outcome in outcomes) / len(outcomes)

    timing = timed(score)
    return timing, encoder.seconds / timing.seconds


def time_peer(checkpoint: Path, data: Path, precision: str, amp: bool) -> Timing:
    name, folder = f"local-dir:{checkpoint}", data / "sugarcrepe"
    model, _, transform = open_clip.create_model_and_transforms(name, precision=precision)
    tokenizer, collate = open_clip.get_tokenizer(name), get_dataset_collate_fn("sugar_crepe")
    subsets = [SugarCrepe(folder / "val2017", path, transform) for path in folder.glob("*.json")]

    def accuracy(batches) -> float:
        with redirect_stderr(StringIO()):  # Its progress bars.
            metrics = image_caption_selection.evaluate(model.eval(), batches, tokenizer, "cpu", amp)
        return 100 * metrics["text_acc"]

    def score() -> float:
        loaders = [DataLoader(rows, collate_fn=collate, **PEER_LOADER) for rows in subsets]
        total = sum(accuracy(loader) * len(loader.dataset) for loader in loaders)
        return total / sum(map(len, subsets))

    accuracy([collate([subsets[0][0]])])
    return timed(score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--siglip", type=Path, help="without it, only ViT-B-32 is timed")
    parser.add_argument("--images", type=int, help="default: all")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    peers = {"float32": ("fp32", False)}
    if args.dtype == "bfloat16":
        peers = {"autocast": ("fp32", True), "bfloat16 weights": ("pure_bf16", True)}
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        print(
            f"{first_images(args.data, args.images, data)}, {args.dtype}, "
            f"{torch.get_num_threads()} threads, clip-benchmark {version('clip-benchmark')}"
        )
        checkpoints = {"SigLIP-B/16": args.siglip.resolve()} if args.siglip else {}
        checkpoints["ViT-B-32"] = random_vit_b_32(data / "vit-b-32")
        for name, checkpoint in checkpoints.items():
            ours, share = time_ours(checkpoint, data, args.dtype)
            print(f"{name}\n  ours: {ours}; {share:.1%} inside forward passes (target 90%)")
            for label, (precision, amp) in peers.items():
                peer = time_peer(checkpoint, data, precision, amp)
                print(
                    f"  peer, {label}: {peer}\n    ratio {peer.seconds / ours.seconds:.1f} "
                    f"(target {TARGETS[name]}), {peer.cpu_seconds / ours.cpu_seconds:.1f} by CPU",
                    flush=True,
                )


if __name__ == "__main__":
    main()
