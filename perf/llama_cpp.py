"""Time `choice` on SmolVLM against llama.cpp's server with its prompt cache.

    python -m perf.llama_cpp DATA [--shots 0] [--images 3] [--repeats 3]

DATA holds `sugarcrepe/` and `demos/`, and `.ci/install-servers` must have run. Its llama-server is
built without AVX2, so VLMCOMP_TEST_LLAMA_SERVER must name one that was built for this machine. For
bfloat16, VLMCOMP_TEST_GGUF must name a folder converted with `--outtype bf16`.

Both sides get the same prompts, dtype and threads, see each image as one tile, and start each
repeat with empty caches. The server runs with whichever of a few settings is quickest on a trial,
and gets its prompts in the order that suits its cache. The demonstrations, which are paid once a
run, are timed apart. Exits 1 below the target.
"""

import base64
import os
import re
import statistics
import struct
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import requests
import torch

from perf.generative import choice_with, warm_smolvlm
from perf.racing import clock, median_ratio, parser_for, seconds_of, typical_rows
from pytest_vlmcomp.prompting.prompt import Part, Prompt
from tests.support.real_servers import TOOLS, llama_server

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


def with_one_tile(scratch: str) -> None:
    """The server shows an image whole and again in tiles, unless its longest edge is set to 0."""
    gguf = Path(os.getenv("VLMCOMP_TEST_GGUF") or TOOLS / "smolvlm-gguf")
    data, key = bytearray((gguf / "mmproj.gguf").read_bytes()), b"clip.vision.preproc_image_size"
    struct.pack_into("<I", data, data.index(key) + len(key) + 4, 0)  # After the value's type.
    Path(scratch, "mmproj.gguf").write_bytes(data)


def serving(scratch: str, setting: tuple[str, int]):
    threads, (flash, slots) = torch.get_num_threads(), setting
    options = ("-fa", flash, "-np", slots, "--ctx-size", 2048 * slots, "-t", threads)
    options += ("--mmproj", Path(scratch, "mmproj.gguf"))
    return llama_server(Path(scratch), *map(str, options))


def time_server(scratch: str, setting: tuple[str, int], prompts: list[Prompt]):
    """Seconds for the demonstrations and for the rest, and a prompt's tokens from its cache."""
    by_image = [list(group) for _, group in groupby(prompts, lambda prompt: prompt.pictures)]
    slots, opening = range(setting[1]), replace(prompts[0], query=("?",))
    with serving(scratch, setting) as url, ThreadPoolExecutor(len(slots)) as pool:

        def serve(slot: int) -> list[dict[str, int]]:
            return [ask(url, one, slot) for own in by_image[slot :: len(slots)] for one in own]

        start = clock()
        list(pool.map(lambda slot: ask(url, opening, slot), slots))
        middle = clock()
        counts = [count for own in pool.map(serve, slots) for count in own]
        seconds = clock() - middle
    cached, run = (statistics.mean(c[name] for c in counts) for name in ("cache_n", "prompt_n"))
    return middle - start, seconds, f"{cached:.0f} of {cached + run:.0f}"


def main() -> int:
    parser = parser_for(__doc__, images=3)
    parser.add_argument("--shots", type=int, default=0)
    parser.add_argument("--setting", type=int, help="an index into SETTINGS, in place of the trial")
    args = parser.parse_args()
    rows = typical_rows(args.data, args.images, args.seed)

    def prompts_with(shots: int) -> list[Prompt]:
        scorer = choice_with(shots, args.data)
        prompts = [prompt for row in rows for prompt in scorer.prompts(row)]
        return sorted(prompts, key=lambda prompt: (prompt.pictures[-1].name, prompt.text))

    prompts = prompts_with(args.shots)
    by_image = [list(own)[:3] for _, own in groupby(prompts_with(0), lambda one: one.pictures)]
    trial = [prompt for own in by_image[:2] for prompt in own]
    with tempfile.TemporaryDirectory() as scratch:
        with_one_tile(scratch)
        with serving(scratch, SETTINGS[0]) as url:
            weights = requests.get(f"{url}/models", timeout=60).json()["data"][0]["meta"]
        if round(weights["size"] / weights["n_params"]) != getattr(torch, args.dtype).itemsize:
            sys.exit(f"The server's weights are not in {args.dtype}.")
        if not re.search("(AVX2|NEON) = 1", Path(scratch, "server.log").read_text()):
            sys.exit("This llama-server was built without AVX2 or NEON, and would lose unfairly.")
        if args.setting is None:
            times = [round(time_server(scratch, setting, trial)[1], 1) for setting in SETTINGS]
            print(f"Seconds on the trial: {dict(zip(SETTINGS, times, strict=True))}")
            args.setting = times.index(min(times))

        def once(_: int) -> tuple[float, float]:
            their_prefix, theirs, cached = time_server(scratch, SETTINGS[args.setting], prompts)
            model, opening = warm_smolvlm(args.dtype), replace(prompts[0], query=("?",))
            our_prefix = seconds_of(lambda: model.answer_log_probs([opening], "AB"))
            print(
                f"  {cached} tokens from the server's cache; the demonstrations "
                f"{their_prefix:.1f} s against {our_prefix:.1f} s, then",
                end="",
            )
            return theirs, seconds_of(lambda: model.answer_log_probs(prompts, "AB"))

        return median_ratio(f"Against llama.cpp (target {TARGET})", args.repeats, once) < TARGET


if __name__ == "__main__":
    sys.exit(main())
