"""Time a changed checkpoint after its base has filled the feature store.

    python -m perf.reuse DATA smolvlm|siglip [--images N] [--repeats 3]

DATA holds `sugarcrepe/`. `smolvlm` gets a LoRA on its language model, and is compared with its own
run on an empty store. `siglip` gets one tower changed, and is compared with that tower alone.
Loading is left out; digesting the towers and the store's checks are counted, and weigh more on few
images than on a benchmark. Exits 1 above a target.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import peft
import torch
from transformers import AutoModel, AutoModelForImageTextToText

from perf.generative import calls_on_first_images
from pytest_vlmcomp.models.contrastive.embedder import Embedder
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choosing import scorer_for
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import loaded, spec_of

IMAGES = {"smolvlm": 16, "siglip": 50}


class Race:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.calls = calls_on_first_images(args.data.resolve(), args.images or IMAGES[args.model])
        self.clock = time.process_time if args.cpu_time else time.perf_counter
        self._scorer = scorer_for(None, args.model == "siglip", Setup(Templates()))

    def load(self, spec: str):
        return loaded(spec, dtype=self.args.dtype)

    def score(self, model, store: str, start_from: str | None = None) -> tuple[float, np.ndarray]:
        folder = self.scratch / store
        shutil.rmtree(folder, ignore_errors=True)
        if start_from:
            shutil.copytree(self.scratch / start_from, folder)
        with closing(FeatureStore(folder, 1024)) as features:
            start = self.clock()
            model.reuse_features(features)
            scores = [s.matrix for call in self.calls for s in self._scorer.score(model, call)]
            seconds = self.clock() - start
        if features.notes:
            sys.exit(features.notes[0])
        return seconds, np.array(scores)

    def report(self, name: str, target: float, once: Callable[[], tuple[float, float]]) -> bool:
        times = [once() for _ in range(self.args.repeats)]
        ratio = statistics.median(reusing / other for reusing, other in times)
        each = ", ".join(f"{reusing:.1f} s against {other:.1f} s" for reusing, other in times)
        print(f"{name}: {ratio:.2f} times (target: at most {target}); {each}", flush=True)
        return ratio <= target


def smolvlm(race: Race) -> bool:
    base = AutoModelForImageTextToText.from_pretrained(spec_of("smolvlm").source)
    config = peft.LoraConfig(r=8, target_modules=r".*text_model.*\.(q|v)_proj")
    adapted = peft.get_peft_model(base, config)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.01)
    adapted.save_pretrained(race.scratch / "lora")
    race.score(race.load("smolvlm"), "base")

    def once() -> tuple[float, float]:
        tuned = f"smolvlm@{race.scratch / 'lora'}"
        cold, expected = race.score(race.load(tuned), "cold")
        warm, scores = race.score(race.load(tuned), "warm", start_from="base")
        print(f"  largest difference of a score: {abs(scores - expected).max():.1e}")
        return warm, cold

    return race.report("A LoRA on the language model, against its cold run", 0.45, once)


def siglip(race: Race) -> bool:
    race.score(race.load("siglip"), "base")
    met = []
    for tower in ("vision", "text"):
        model = AutoModel.from_pretrained(spec_of("siglip").source, dtype=race.args.dtype)
        getattr(model, f"{tower}_model").encoder.layers[0].mlp.fc1.weight.data *= 1.05
        model.save_pretrained(race.scratch / tower)
        encoder = race.load(f"siglip@{race.scratch / tower}").encoder

        def once(tower=tower, encoder=encoder) -> tuple[float, float]:
            alone, start = Embedder(encoder), race.clock()
            for call in race.calls:
                pictures = [picture for row in call for picture in row.images]
                captions = [caption for row in call for caption in row.captions]
                alone.embed(*((pictures, []) if tower == "vision" else ([], captions)))
            seconds = race.clock() - start
            return race.score(Embedder(encoder), "warm", start_from="base")[0], seconds

        met.append(race.report(f"A changed {tower} tower, against that tower alone", 1.1, once))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", choices=IMAGES)
    parser.add_argument("--images", type=int, help=f"Use the first N images. Default: {IMAGES}.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--cpu-time", action="store_true", help="For a machine that is busy.")
    args = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(args, Path(scratch))
        rows = [row for call in race.calls for row in call]
        print(
            f"{args.model}, {args.dtype}, {torch.get_num_threads()} threads: {len(rows)} rows on "
            f"{len({row.images for row in rows})} images"
        )
        return int(not {"smolvlm": smolvlm, "siglip": siglip}[args.model](race))


if __name__ == "__main__":
    sys.exit(main())
