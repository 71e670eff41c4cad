"""How much memory a model's weights take once loaded, judged from its files."""

import math
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models import hf_sources, open_clip_sources
from pytest_vlmcomp.models.spec import ModelSpec


def weight_bytes(spec: ModelSpec, dtype: str) -> int:
    """A low estimate, so that nothing that fits is refused. Downloads the weights if need be."""
    if spec.backend == "open_clip":
        files = [open_clip_sources.weight_file(open_clip_sources.source_of(spec))]
    elif spec.backend == "hf":
        files = hf_sources.weight_files(spec)
        if "quantization_config" in hf_sources.config_of(spec):
            return sum(path.stat().st_size for path in files)
    else:
        return 0
    parameters = sum(map(_parameter_count, files))
    if "quantization_config" in spec.load_options:
        return parameters // 2
    return parameters * (1 if spec.quantize else 4 if dtype == "float32" else 2)


def _parameter_count(path: Path) -> int:
    if path.suffix != ".safetensors":
        # Float32 weights, which a training checkpoint follows with two optimiser moments.
        return path.stat().st_size // (4 if path.suffix == ".bin" else 12)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return sum(math.prod(file.get_slice(name).get_shape()) for name in names)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
