"""What the races between models share: their rows, their verdicts and a profile."""

import argparse
import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
import torch

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.examples.example import DataRequest, Example

ROWS_PER_CALL = 64


def parser_for(description: str, images: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--images", type=int, default=images)
    parser.add_argument("--seed", type=int, default=0, help="chooses the images")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    return parser


def typical_rows(data: Path, images: int, seed: int) -> list[Example]:
    """Every row of some images, with the rows, captions and letters per image of all DATA.

    Those decide how much work can be shared, so a few images give the ratio of the whole.
    """
    by_image: dict[str, list[Example]] = {}
    for subset in load_benchmark("sugarcrepe", DataRequest(data)).subsets:
        for example in subset.examples:
            by_image.setdefault(example.images[0].name, []).append(example)

    def per_image(names: Sequence[str]) -> list[float]:
        captions = [caption for name in names for row in by_image[name] for caption in row.captions]
        sizes = len(captions), len(set(captions)), sum(map(len, captions))
        return [size / len(names) for size in sizes]

    rng, whole = random.Random(seed), per_image(list(by_image))
    draws = (rng.sample(sorted(by_image), images) for _ in range(2000))
    best = min(
        draws, key=lambda d: sum(abs(a / b - 1) for a, b in zip(per_image(d), whole, strict=True))
    )
    rows = [row for name in sorted(best) for row in by_image[name]]
    print(f"{len(rows)} rows on {images} images, {torch.get_num_threads()} threads", flush=True)
    return rows


def in_calls(rows: Sequence[Example]) -> list[Sequence[Example]]:
    return [rows[start : start + ROWS_PER_CALL] for start in range(0, len(rows), ROWS_PER_CALL)]


def clock() -> float:
    """With one thread, the CPU time of this process and its servers, which other work on the
    machine barely changes. Otherwise wall time."""
    if torch.get_num_threads() > 1:
        return time.perf_counter()
    servers = psutil.Process().children()
    return time.process_time() + sum(sum(server.cpu_times()[:2]) for server in servers)


def seconds_of(work: Callable[[], object]) -> float:
    start = clock()
    work()
    return clock() - start


def median_ratio(name: str, repeats: int, once: Callable[[int], tuple[float, float]]) -> float:
    """`once` takes the number of the repeat, and times both sides one after the other."""
    ratios = []
    for repeat in range(repeats):
        first, second = once(repeat)
        ratios.append(first / second)
        print(f"  {first:.2f} s against {second:.2f} s: {ratios[-1]:.2f}", flush=True)
    print(f"{name}: {statistics.median(ratios):.2f} times", flush=True)
    return statistics.median(ratios)


def print_profile(work: Callable[[], object], dtype: str) -> None:
    """Where the time goes, and what it would be if all the arithmetic ran at the machine's peak."""
    with torch.profiler.profile(record_shapes=True, with_flops=True) as profile:
        start = time.perf_counter()
        total = seconds_of(work)
        scale = total / (time.perf_counter() - start)  # The profiler counts wall time.
    seconds, flops = Counter[str](), Counter[str]()
    for event in profile.key_averages(group_by_input_shape=True):
        name, shapes, count = event.key.removeprefix("aten::"), event.input_shapes, event.flops
        if name in ("mm", "addmm", "bmm"):
            name = "matrix products"
        elif name == "mkldnn::_linear_pointwise":
            name, count = "matrix products", 2 * event.count * math.prod(shapes[0]) * shapes[1][0]
        elif "flash_attention" in name:
            name, count = "attention", 4 * event.count * math.prod(shapes[0]) * shapes[1][2]
        seconds[name] += scale * event.self_cpu_time_total / 1e6
        flops[name] += count / 1e9
    seconds["outside torch"] = total - seconds.total()
    peak = _peak_gflops(getattr(torch, dtype))
    for name, spent in seconds.most_common(8):
        rate = f", at {flops[name] / spent:.0f} GFLOPS" if flops[name] > flops.total() / 100 else ""
        print(f"  {spent / total:6.1%} {name}{rate}")
    share = flops.total() / total / peak
    print(
        f"  {flops.total():.0f} GFLOP in {total:.1f} s: {share:.0%} of a peak of {peak:.0f} GFLOPS"
    )


def _peak_gflops(dtype: torch.dtype) -> float:
    """The best rate of torch's matrix product, over a few sizes."""
    squares = [torch.randn(size, size).to(dtype) for size in (384, 768, 1536) for _ in range(5)]
    return max(2e-9 * len(x) ** 3 / seconds_of(lambda x=x: x @ x) for x in squares)
