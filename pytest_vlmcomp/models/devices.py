"""Devices, dtypes, threads and memory. Torch is imported only where there may be a GPU."""

import ctypes
import gc
import math
import os
import platform
import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.models.spec import ModelSpec, Runtime, backend_of

DTYPES = ("float32", "bfloat16", "float16")
WORKING_BYTES = 1 << 30
"""What a process needs on a card besides the weights: its context and a small batch."""

_WEIGHTS_ALONE = (".safetensors", ".bin")
_Result = TypeVar("_Result")
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC_FAILED", re.IGNORECASE)


def choose_runtime(
    spec: ModelSpec, device: str | None, dtype: str | None, worker: int = 0
) -> Runtime:
    if dtype is not None and dtype not in DTYPES:
        raise unknown_name("dtype", dtype, DTYPES)
    if device is not None and not re.fullmatch(r"cpu|mps|cuda(:[0-9]{1,4})?", device):
        raise unknown_name("device", device, ("cpu", "mps", "cuda", "cuda:0"))
    if not backend_of(spec).takes_runtime(spec):
        return Runtime("", "")
    chosen = _choose_device(device, worker)
    if dtype or is_fast_at_bfloat16(chosen):
        return Runtime(chosen, dtype or "bfloat16")
    # Weights that were not saved in float16 can overflow in it.
    is_half = chosen != "cpu" and backend_of(spec).saved_dtype(spec) == "float16"
    return Runtime(chosen, "float16" if is_half else "float32")


def gpu_count() -> int:
    """The CUDA devices that this process can see."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        if not Path("/dev/kfd").exists():  # ROCm, which torch also calls CUDA.
            return 0
    import torch

    return torch.cuda.device_count()


def divide_cores(workers: int) -> None:
    """Limit this worker's threads to its share of the cores."""
    if workers <= 1:
        return
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = max(1, cores // workers)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        threads = min(threads, int(asked))
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


@contextmanager
def prefetched(
    prepare: Callable[[Any], _Result], items: Iterable[object], ahead: int
) -> Iterator[Iterator[_Result]]:
    """`map` in threads, with at most `ahead` results waiting. An error surfaces at its own item."""
    pool = ThreadPoolExecutor(min(ahead, 8), "vlmcomp-images")
    jobs = (pool.submit(prepare, item) for item in items)

    def results() -> Iterator[_Result]:
        while waiting:
            waiting.extend(islice(jobs, 1))
            yield waiting.popleft().result()

    try:
        waiting = deque(islice(jobs, ahead))
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)


def check_capacity(spec: ModelSpec, device: str | None, dtype: str | None, workers: int) -> None:
    """Refuse more copies of the model than a card can hold."""
    runtimes = [choose_runtime(spec, device, dtype, worker) for worker in range(workers)]
    cards = Counter(runtime for runtime in runtimes if runtime.device.startswith("cuda"))
    if spec.load_options.get("device_map") and cards.total() > 1:
        raise UsageError(
            f"Model {spec.text!r} has a device_map, which spreads one copy over the GPUs. "
            "Run it with one worker (-n 0)."
        )
    for card, copies in cards.items():
        if copies == 1:  # No estimate is needed: loading reports a model that is too large.
            continue
        import torch

        each = weight_bytes(spec, card.dtype) + WORKING_BYTES
        total = torch.cuda.get_device_properties(card.device).total_memory
        if copies * each > total:
            fitting = total // each * len(cards)
            advice = f"Use -n {fitting}." if fitting else "Use `device_map` or `quantize`."
            raise UsageError(
                f"{copies} copies of {spec.text} need about {math.ceil(copies * each / 2**30)} GiB "
                f"on {card.device}, which has {total / 2**30:.0f} GiB. {advice}"
            )


def weight_bytes(spec: ModelSpec, dtype: str) -> int:
    """Estimate the loaded size from the files. It errs low, so nothing that fits is refused."""
    backend = backend_of(spec)
    files = backend.weights(spec)[0].weight_files() if backend.weights else []
    # A trainer's file also holds two optimiser moments for each weight.
    size = sum(f.stat().st_size // (1 if f.suffix in _WEIGHTS_ALONE else 3) for f in files)
    if backend.is_saved_quantised(spec):
        return size
    saved_bits = 16 if backend.saved_dtype(spec) in ("float16", "bfloat16") else 32
    bits = 32 if dtype == "float32" else 16
    if spec.quantize or "quantization_config" in spec.load_options:
        bits = 8 if spec.quantize else 4
    return size * bits // saved_bits


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and (type(error).__name__ == "OutOfMemoryError" or bool(_OUT_OF_MEMORY.search(str(error))))
    )


def release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        elif torch.backends.mps.is_available():
            torch.mps.empty_cache()


def _choose_device(device: str | None, worker: int) -> str:
    if device == "mps" and not _has_mps():
        raise UsageError("The device 'mps' was asked for, but this machine has none.")
    if device in ("cpu", "mps"):
        return device
    count = gpu_count()
    if device is None and not count:
        return "mps" if _has_mps() else "cpu"
    asked = (device or "").partition(":")[2]
    if int(asked or 0) >= count:
        raise UsageError(f"The device {device!r} was asked for, but torch sees {count} GPUs.")
    return f"cuda:{int(asked) if asked else worker % count}"


def _has_mps() -> bool:
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return False
    import torch

    return torch.backends.mps.is_available()


def is_fast_at_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        import torch

        return torch.cuda.get_device_capability(device)[0] >= 8
    return device == "cpu" and not _cpu_flags().isdisjoint({"avx512_bf16", "amx_bf16"})


@cache
def _cpu_flags() -> frozenset[str]:
    with suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()
