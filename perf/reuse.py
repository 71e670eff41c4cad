"""Time a changed checkpoint after its base has filled the feature store.

    python -m perf.reuse DATA smolvlm|siglip [--images 16]

DATA holds `sugarcrepe/`. `smolvlm` gets a LoRA on its language model, and is compared with its own
run on an empty store. `siglip` gets one tower changed, and is compared with that tower alone.
Loading is left out; digesting the towers and the store's checks are counted, and weigh more on few
images than on a benchmark. Exits 1 above a target.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import peft
import torch
from transformers import AutoModel, AutoModelForImageTextToText

from perf.racing import in_calls, median_ratio, parser_for, seconds_of, typical_rows
from pytest_vlmcomp.models.contrastive.embedder import Embedder
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choosing import scorer_for
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import loaded, spec_of


class Race:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.rows = typical_rows(args.data, args.images, args.seed)
        self._scorer = scorer_for(None, args.model == "siglip", Setup(Templates()))

    def load(self, spec: str):
        return loaded(spec, dtype=self.args.dtype)

    def score(self, model, store: str, rows=None) -> tuple[float, np.ndarray]:
        """The store `warm` starts as a copy of `base`, and any other starts empty."""
        folder, scores = self.scratch / store, []
        shutil.rmtree(folder, ignore_errors=True)
        if store == "warm":
            shutil.copytree(self.scratch / "base", folder)

        def work() -> None:
            model.reuse_features(features)
            for call in in_calls(rows or self.rows):
                scores.extend(score.matrix for score in self._scorer.score(model, call))

        with closing(FeatureStore(folder, 1024)) as features:
            seconds = seconds_of(work)
        if features.notes:
            sys.exit(features.notes[0])
        return seconds, np.array(scores)

    def meets(self, name: str, target: float, once) -> bool:
        return median_ratio(f"{name} (target {target})", self.args.repeats, once) <= target


def smolvlm(race: Race) -> bool:
    base = AutoModelForImageTextToText.from_pretrained(spec_of("smolvlm").source)
    config = peft.LoraConfig(r=8, target_modules=r".*text_model.*\.(q|v)_proj")
    adapted = peft.get_peft_model(base, config)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.01)
    adapted.save_pretrained(race.scratch / "lora")
    race.score(race.load("smolvlm"), "base", [*{row.images: row for row in race.rows}.values()])

    def once(_: int) -> tuple[float, float]:
        tuned = f"smolvlm@{race.scratch / 'lora'}"
        cold, expected = race.score(race.load(tuned), "cold")
        warm, scores = race.score(race.load(tuned), "warm")
        print(f"  scores within {abs(scores - expected).max():.1e},", end="")
        return warm, cold

    return race.meets("A LoRA on the language model, against its cold run", 0.45, once)


def siglip(race: Race) -> bool:
    race.score(race.load("siglip"), "base")
    met = []
    for tower in ("vision", "text"):
        model = AutoModel.from_pretrained(spec_of("siglip").source, dtype=race.args.dtype)
        getattr(model, f"{tower}_model").encoder.layers[0].mlp.fc1.weight.data *= 1.05
        model.save_pretrained(race.scratch / tower)
        encoder = race.load(f"siglip@{race.scratch / tower}").encoder

        def once(_: int, tower=tower, encoder=encoder) -> tuple[float, float]:
            pictures = [picture for row in race.rows for picture in row.images]
            captions = [caption for row in race.rows for caption in row.captions]
            inputs = (pictures, []) if tower == "vision" else ([], captions)
            alone = seconds_of(lambda: Embedder(encoder).embed(*inputs))
            return race.score(Embedder(encoder), "warm")[0], alone

        met.append(race.meets(f"A changed {tower} tower, against that tower alone", 1.1, once))
    return all(met)


def main() -> int:
    parser, races = parser_for(__doc__, images=16), {"smolvlm": smolvlm, "siglip": siglip}
    parser.add_argument("model", choices=races)
    args = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        return not races[args.model](Race(args, Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
