"""Time `choice` on SmolVLM against one forward pass per prompt, as in the paper's code.

    python perf/generative.py DATA [--images N] [--shots 0 5] [--plain-prompts 8]

DATA holds `sugarcrepe/` and `demos/`. Both sides use the same weights, dtype and threads, decode
their own images, and leave loading out. The plain loop is timed on a few prompts.
"""

import argparse
import copy
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.examples.example import DataRequest, Example
from pytest_vlmcomp.models.accelerator import fuse_in_place
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.shots import draw_shots
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from pytest_vlmcomp.scoring.scorer import Setup

ROWS_PER_CALL = 64


@dataclass(frozen=True)
class Timing:
    seconds: float
    prefix_seconds: float
    """Part of `seconds`, paid once a run whatever its size."""
    forward_seconds: float


def calls_on_first_images(data: Path, count: int | None) -> list[list[Example]]:
    """Every row of the first images by name, in calls of whole images."""
    by_image: dict[str, list[Example]] = {}
    for subset in load_benchmark("sugarcrepe", DataRequest(data)).subsets:
        for example in subset.examples:
            by_image.setdefault(example.images[0].name, []).append(example)
    calls: list[list[Example]] = [[]]
    for name in sorted(by_image)[:count]:
        if len(calls[-1]) + len(by_image[name]) > ROWS_PER_CALL:
            calls.append([])
        calls[-1] += by_image[name]
    return calls


def time_ours(model, processor, scorer: Choice, calls: list[list[Example]]) -> Timing:
    # A copy, so that the plain loop keeps the usual kernels and no mode finds another's features.
    model = copy.deepcopy(model)
    fuse_in_place(model)
    wrapped = HfGenerative(model, processor)
    if not wrapped.shares:
        raise SystemExit(wrapped.notes[0])
    entered: list[float] = []
    left: list[float] = []
    with (
        model.register_forward_pre_hook(lambda *_: entered.append(time.perf_counter())),
        model.register_forward_hook(lambda *_: left.append(time.perf_counter()), always_call=True),
    ):
        start = time.perf_counter()
        if prefix := scorer.prompts(calls[0][0])[0].prefix:
            wrapped.answer_log_probs([Prompt(prefix, ())], "AB")
        prefix_seconds = time.perf_counter() - start
        for call in calls:
            scorer.score(wrapped, call)
        seconds = time.perf_counter() - start
    return Timing(seconds, prefix_seconds, sum(left) - sum(entered))


@torch.inference_mode()
def time_plain_loop(model, processor, prompts: list[Prompt]) -> float:
    """Seconds a prompt."""
    render = HfGenerative(model, processor, share=False).render
    start = time.perf_counter()
    for prompt in prompts:
        images = [picture.open() for picture in prompt.pictures]
        inputs = processor(text=render(prompt), images=images, return_tensors="pt")
        model(**inputs.to(model.dtype)).logits[0, -1].float().log_softmax(-1)
    return (time.perf_counter() - start) / len(prompts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, help="Use the first N images. Default: all.")
    parser.add_argument("--plain-prompts", type=int, default=8)
    parser.add_argument("--shots", type=int, nargs="+", default=[0, 5])
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    args = parser.parse_args()
    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=args.dtype)
    processor = AutoProcessor.from_pretrained(args.model, do_image_splitting=False)
    data = args.data.resolve()
    calls = calls_on_first_images(data, args.images)
    demonstrations = load_demonstrations("real", data)
    rows = [example for call in calls for example in call]
    print(
        f"{args.model}, {args.dtype}, {torch.get_num_threads()} threads: {len(rows)} rows on "
        f"{len({row.images for row in rows})} images, both caption orders"
    )
    # Weights are read from disk on first use, which belongs to loading.
    time_plain_loop(model, processor, Choice(Setup(Templates())).prompts(rows[0])[:1])
    timings = []
    for shots in args.shots:
        scorer = Choice(Setup(Templates(draw_shots(demonstrations, shots, seed=0))))
        prompts = [prompt for row in rows for prompt in scorer.prompts(row)]
        sample = prompts[:: max(1, len(prompts) // args.plain_prompts)][: args.plain_prompts]
        ours = time_ours(model, processor, scorer, calls)
        each = time_plain_loop(model, processor, sample)
        plain, steady = each * len(prompts), ours.seconds - ours.prefix_seconds
        print(
            f"{shots} shots\n"
            f"  ours:  {ours.seconds:.1f} s, of which {ours.prefix_seconds:.1f} s for the prefix; "
            f"{ours.forward_seconds / ours.seconds:.1%} inside forward passes\n"
            f"  plain: {each:.2f} s a prompt on {len(sample)}, so {plain:.0f} s (extrapolated)\n"
            f"  ratio: {plain / ours.seconds:.1f} with the prefix, {plain / steady:.1f} without",
            flush=True,
        )
        timings.append(ours)
    for shots, timing in zip(args.shots[1:], timings[1:], strict=True):
        first, steady = timings[0].seconds, timing.seconds - timing.prefix_seconds
        print(
            f"{shots} shots against {args.shots[0]}: {timing.seconds / first:.2f} with the prefix, "
            f"{steady / first:.2f} without"
        )


if __name__ == "__main__":
    main()
