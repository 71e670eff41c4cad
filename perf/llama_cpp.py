"""Time `choice` on SmolVLM against llama.cpp's server with its prompt cache.

    python -m perf.llama_cpp DATA [--shots 0] [--images 3] [--repeats 3]

DATA holds `sugarcrepe/` and `demos/`, and `.ci/install-servers` must have run. Both sides get the
same prompts and threads, and start each repeat with empty caches. Ours runs in the dtype of the
server's files: float32, unless VLMCOMP_TEST_GGUF names a folder converted with `--outtype bf16`.
The server runs with whichever of a few settings is quickest on a trial, and gets its prompts in the
order that suits its cache. The demonstrations, which are paid once a run, are timed apart. Exits 1
below the target.
"""

import argparse
import base64
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import requests
import torch

from perf.generative import calls_on_first_images
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations
from pytest_vlmcomp.prompting.prompt import Part, Prompt
from pytest_vlmcomp.prompting.shots import draw_shots
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import loaded
from tests.support.real_servers import llama_server

TARGET = 2
SETTINGS = (("off", 1), ("on", 1), ("off", 2))
"""Flash attention, and how many slots serve an image each."""


def content(part: Part) -> dict[str, object]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    photo = base64.b64encode(Path(part.location).read_bytes()).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{photo}"}}


def ask(url: str, prompt: Prompt, slot: int) -> dict[str, int]:
    body = {"messages": [{"role": "user", "content": list(map(content, prompt.parts))}]}
    body |= {"max_tokens": 1, "logprobs": True, "top_logprobs": 20, "temperature": 0}
    body |= {"cache_prompt": True, "id_slot": slot}
    reply = requests.post(f"{url}/chat/completions", json=body, timeout=600)
    reply.raise_for_status()
    return reply.json()["timings"]


def serving(scratch: str, setting: tuple[str, int]):
    threads, (flash, slots) = torch.get_num_threads(), setting
    options = ("-fa", flash, "-np", slots, "--ctx-size", 2048 * slots, "-t", threads)
    return llama_server(Path(scratch), *map(str, options))


def time_server(scratch: str, setting: tuple[str, int], prompts: list[Prompt]):
    """Seconds for the demonstrations and for the rest, and the share of tokens from its cache."""
    by_image = [list(group) for _, group in groupby(prompts, lambda prompt: prompt.pictures)]
    slots, opening = range(setting[1]), replace(prompts[0], query=("?",))
    with serving(scratch, setting) as url, ThreadPoolExecutor(len(slots)) as pool:

        def serve(slot: int) -> list[dict[str, int]]:
            return [ask(url, one, slot) for own in by_image[slot :: len(slots)] for one in own]

        start = time.perf_counter()
        list(pool.map(lambda slot: ask(url, opening, slot), slots))
        middle = time.perf_counter()
        counts = [count for own in pool.map(serve, slots) for count in own]
        seconds = time.perf_counter() - middle
    cached, run = (sum(count[name] for count in counts) for name in ("cache_n", "prompt_n"))
    return middle - start, seconds, cached / (cached + run)


def time_ours(dtype: str, prompts: list[Prompt]) -> tuple[float, float]:
    model = loaded("smolvlm", dtype=dtype)
    # Weights are read from disk on first use, which belongs to loading. The server warms up too.
    model.answer_log_probs([Prompt((), (BLANK, "?"))], "AB")
    start = time.perf_counter()
    model.answer_log_probs([replace(prompts[0], query=("?",))], "AB")
    middle = time.perf_counter()
    model.answer_log_probs(prompts, "AB")
    return middle - start, time.perf_counter() - middle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shots", type=int, default=0)
    parser.add_argument("--images", type=int, default=3, help="Use the first N images.")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    data = args.data.resolve()
    rows = [row for call in calls_on_first_images(data, args.images) for row in call]

    def prompts_with(shots: int) -> list[Prompt]:
        scorer = Choice(Setup(Templates(draw_shots(load_demonstrations("real", data), shots, 0))))
        prompts = [prompt for row in rows for prompt in scorer.prompts(row)]
        return sorted(prompts, key=lambda prompt: (prompt.pictures[-1].name, prompt.text))

    prompts = prompts_with(args.shots)
    by_image = [list(own)[:3] for _, own in groupby(prompts_with(0), lambda one: one.pictures)]
    trial = [prompt for own in by_image[:2] for prompt in own]
    with tempfile.TemporaryDirectory() as scratch:
        with serving(scratch, SETTINGS[0]) as url:
            weights = requests.get(f"{url}/models", timeout=60).json()["data"][0]["meta"]
        dtype = {4: "float32", 2: "bfloat16"}[round(weights["size"] / weights["n_params"])]
        best = min(SETTINGS, key=lambda setting: time_server(scratch, setting, trial)[1])
        print(
            f"{len(prompts)} prompts on {args.images} images, {args.shots} shots, {dtype}, "
            f"{torch.get_num_threads()} threads; the server with -fa {best[0]} -np {best[1]}"
        )
        ratios = []
        for _ in range(args.repeats):
            their_prefix, theirs, cached = time_server(scratch, best, prompts)
            our_prefix, ours = time_ours(dtype, prompts)
            ratios.append(theirs / ours)
            print(
                f"  server {their_prefix:.1f} + {theirs:.1f} s, {cached:.0%} of tokens from its "
                f"cache; ours {our_prefix:.1f} + {ours:.1f} s",
                flush=True,
            )
    ratio = statistics.median(ratios)
    print(f"After the demonstrations: {ratio:.2f} times as fast (target: {TARGET})")
    return int(ratio < TARGET)


if __name__ == "__main__":
    sys.exit(main())
