"""One model in one process: identified when first needed, and loaded when it must score."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.loading import identify, load_model
from pytest_vlmcomp.models.spec import Identity, ModelSpec
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task

# Characters only approximate tokens, so several of the longest prompts are measured.
_LONGEST_ROWS = 3


@dataclass
class LazyModel:
    spec: ModelSpec
    identity: Identity
    load: Callable[[], object]
    tasks: Sequence[Task]
    """Every task of this model. Each is checked against the model as soon as it is loaded."""
    loaded: object = None

    @property
    def model(self) -> object:
        if self.loaded is None:
            with _stopping_the_run(self.spec):
                model = self.load()
                for task in self.tasks:
                    _check(model, task)
            self.loaded = model
        return self.loaded


def lazy_model_for(
    spec: ModelSpec,
    tasks: Sequence[Task],
    settings: Settings,
    worker: int = 0,
    around_loading: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> LazyModel:
    runtime = choose_runtime(spec, settings.device, settings.dtype_of(spec), worker)
    with around_loading(), _stopping_the_run(spec):
        identity = identify(spec, runtime)

    def load() -> object:
        with around_loading():
            return load_model(spec, runtime, identity)

    return LazyModel(spec, identity, load, tasks)


@contextmanager
def _stopping_the_run(spec: ModelSpec) -> Iterator[None]:
    """Turn any error into one that stops the run, or every later item would try to load again."""
    try:
        yield
    except (VlmcompError, KeyboardInterrupt):
        raise
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"Cannot use model {spec.text!r}: {cause}") from error


def _check(model: object, task: Task) -> None:
    needs = task.scorer.needs
    if not isinstance(model, needs):
        methods = " and ".join(f"{name}()" for name in vars(needs) if not name.startswith("_"))
        raise UsageError(
            f"{task.model.name} cannot be scored with {task.scorer.name}, which needs {methods}. "
            "Choose another with --vlm-scorer."
        )
    if hasattr(model, "check_fits"):
        longest = heapq.nlargest(
            _LONGEST_ROWS, task.subset.examples, key=lambda row: sum(map(len, row.captions))
        )
        for example in longest:
            prompts = sorted(task.scorer.prompts(example), key=lambda prompt: len(prompt.text))
            with suppress(ExampleError):  # It fails its own item later.
                model.check_fits(prompts[-1:])
