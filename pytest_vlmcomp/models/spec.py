"""Which model to run, and on what. Making either loads nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Backend = Literal["hf", "open_clip", "openai", "py"]
Kind = Literal["contrastive", "generative"]


@dataclass(frozen=True, slots=True)
class ModelSpec:
    text: str
    """As the user gave it."""
    name: str
    """Names the model in test ids, results and `baselines/`."""
    backend: Backend
    source: str
    """What follows the back end's prefix, with a local path made absolute."""
    kind: Kind | None = None
    """None until the back end has been asked."""
    preset: str | None = None
    """Set only while the weights are the preset's own."""
    revision: str | None = None
    adapter: str | None = None
    quantize: str | None = None
    trust_remote_code: bool = False
    load_options: Mapping[str, Any] = field(default_factory=dict)
    processor_options: Mapping[str, Any] = field(default_factory=dict)
    max_images: int | None = None
    """Most pictures in one prompt."""
    raw_paper_prompts: bool = False
    """Under the paper's protocol, send its `USER: ... ASSISTANT:` strings with no chat template."""
    base_url: str | None = None
    concurrency: int = 16


@dataclass(frozen=True, slots=True)
class Runtime:
    device: str
    """`cpu`, `mps`, `cuda:N`, or empty where the model does not run in this process."""
    dtype: str


@dataclass(frozen=True, slots=True)
class Identity:
    facts: Mapping[str, str]
    """Everything about the model that can change a score, by name. It holds no secret."""
    cacheable: bool
    """False when the facts do not pin the weights down."""
