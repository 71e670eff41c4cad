"""Scoring during training, as a callback of `transformers.Trainer` or of Lightning's trainer."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.in_memory import autocast_if_mixed
from pytest_vlmcomp.runs.in_memory import AnyPath, evaluate


def add_callback(
    trainer: Any,
    benchmark: object = "shapes",
    *,
    model: object = None,
    out: AnyPath | None = None,
    **options: Any,
) -> None:
    """Log each metric, in percent, whenever `trainer` validates.

    `model` defaults to the trainer's, `options` are those of `evaluate`, and each run is saved
    as `out/step-N`. The callback goes first, so that early stopping sees the metrics.
    """

    def score(trained: object, step: int | None, saves: bool, **defaults: Any) -> dict[str, float]:
        """With no step, it scores one row, so that a mistake shows before training starts."""
        scored, name = trained if model is None else model, f"step-{step}"
        keywords = {"name": name, **defaults, **options}
        if step is None:
            keywords["limit"] = 1
        # Every process scores, so none waits on another and all decide alike.
        with autocast_if_mixed(scored):  # Callbacks run outside the trainer's own autocast.
            result = evaluate(scored, benchmark, **keywords)
        if saves and out is not None:
            result.save(Path(out) / name)
        return {key: metric.accuracy for key, metric in result.metrics.items() if metric.n}

    # Lightning comes under two package names, whose classes do not mix.
    packages = {kind.__module__.partition(".")[0] for kind in type(trainer).__mro__}
    if "transformers" in packages:
        trainer.callback_handler.callbacks.insert(0, _for_transformers(trainer, score))
    elif lightning := packages & {"lightning", "pytorch_lightning"}:
        trainer.callbacks.insert(0, _for_lightning(lightning.pop(), score))
    else:
        raise UsageError(
            f"A {type(trainer).__name__} is neither transformers' Trainer nor Lightning's. "
            "In another loop, call evaluate()."
        )


def _for_transformers(trainer: Any, score: Callable[..., dict[str, float]]) -> object:
    from transformers import TrainerCallback

    # `processing_class` is often only a tokenizer.
    own = trainer.processing_class if hasattr(trainer.processing_class, "tokenizer") else None

    class VlmcompCallback(TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
            if args.eval_strategy == "no":
                raise UsageError("The benchmark is scored at each evaluation: set eval_strategy.")
            score(trainer.model, step=None, saves=False, processor=own)

        def on_evaluate(self, _: Any, state: Any, *__: Any, metrics: Any, **___: Any) -> None:
            # Several eval sets each end in this call. The metrics join those of the last.
            names = list(trainer.eval_dataset) if isinstance(trainer.eval_dataset, dict) else []
            if any(f"eval_{name}_runtime" in metrics for name in names[:-1]):
                return
            saves = state.is_world_process_zero and trainer.is_in_train
            scores = score(trainer.model, state.global_step, saves, processor=own)
            logs = {f"eval_{name}": accuracy for name, accuracy in scores.items()}
            metrics.update(logs)
            trainer.log(logs)

    return VlmcompCallback()


def _for_lightning(package: str, score: Callable[..., dict[str, float]]) -> object:
    def log(trainer: Any, module: Any) -> None:
        saves = trainer.is_global_zero and trainer.state.fn == "fit"
        scores = score(module, trainer.global_step, saves)
        module.log_dict(scores, on_step=False, on_epoch=True, sync_dist=True)

    class VlmcompCallback(import_module(package).Callback):  # type: ignore[misc]
        def on_train_start(self, trainer: Any, module: Any) -> None:
            score(module, step=None, saves=False)

        def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
            if not trainer.sanity_checking:
                log(trainer, module)

        def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
            if not trainer.enable_validation:
                log(trainer, module)

    return VlmcompCallback()
