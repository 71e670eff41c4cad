"""Time `choice` on SmolVLM against one forward pass per prompt, as in the paper's code.

    python -m perf.generative DATA [--shots 0] [--images 4] [--profile]

DATA holds `sugarcrepe/` and `demos/`. Both sides run every prompt with the same weights, dtype and
threads, decode their own images, and leave loading out. Each repeat takes the next seed's images.
Exits 1 below the target.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText

from perf.racing import in_calls, median_ratio, parser_for, print_profile, seconds_of, typical_rows
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.shots import draw_shots
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import loaded, spec_of

TARGET = 9


def choice_with(shots: int, data: Path) -> Choice:
    return Choice(Setup(Templates(draw_shots(load_demonstrations("real", data), shots, 0))))


def warm_smolvlm(dtype: str) -> HfGenerative:
    """Weights are read from disk on first use, which belongs to loading."""
    model = loaded("smolvlm", dtype=dtype)
    if not model.shares:
        sys.exit(model.notes[0])
    model.answer_log_probs([Prompt((), (BLANK, "?"))], "AB")
    return model


def main() -> int:
    parser = parser_for(__doc__, images=4)
    parser.add_argument("--shots", type=int, default=0)
    parser.add_argument("--profile", action="store_true", help="of our side, in place of the race")
    args = parser.parse_args()
    scorer = choice_with(args.shots, args.data)

    def score(model: HfGenerative, rows: Sequence[Example]) -> None:
        for call in in_calls(rows):
            scorer.score(model, call)

    if args.profile:
        model, rows = warm_smolvlm(args.dtype), typical_rows(args.data, args.images, args.seed)
        print_profile(lambda: score(model, rows), args.dtype)
        return 0
    plain = AutoModelForImageTextToText.from_pretrained(spec_of("smolvlm").source, dtype=args.dtype)

    @torch.inference_mode()
    def loop(ours: HfGenerative, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            images = [picture.open() for picture in prompt.pictures]
            inputs = ours.processor(text=ours.render(prompt), images=images, return_tensors="pt")
            plain(**inputs.to(plain.dtype)).logits[0, -1].float().log_softmax(-1)

    def once(repeat: int) -> tuple[float, float]:
        model = warm_smolvlm(args.dtype)
        rows = typical_rows(args.data, args.images, args.seed + repeat)
        prompts = [prompt for row in rows for prompt in scorer.prompts(row)]
        loop(model, prompts[:1])
        # Half before and half after, in case the machine's speed drifts.
        before = seconds_of(lambda: loop(model, prompts[::2]))
        ours = seconds_of(lambda: score(model, rows))
        return before + seconds_of(lambda: loop(model, prompts[1::2])), ours

    return median_ratio(f"Against the plain loop (target {TARGET})", args.repeats, once) < TARGET


if __name__ == "__main__":
    sys.exit(main())
