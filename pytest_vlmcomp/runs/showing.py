"""`--vlm-show`: one example's exact prompts and scores."""

from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.lazy_model import LazyModel
from pytest_vlmcomp.runs.tasks import Row, Task


def is_named(row: Row, name: str) -> bool:
    """Accept an id alone, after its subset or benchmark, or as it stands in a test's id."""
    task, id_ = row.task, row.example.id
    subset = task.subset.name
    return name.endswith(id_) and name.removesuffix(id_) in (
        "",
        f"{subset}/",
        f"{subset}-",
        f"{task.benchmark}/",
        f"{task.benchmark}/{subset}/",
        f"{task.model.name}-{task.mode.name}-{subset}-",
    )


def describe(task: Task, outcome: Outcome, lazy_model: LazyModel) -> str:
    example = outcome.example
    lines = [
        f"{task.benchmark}/{example.subset}/{example.id}: "
        f"{task.model.name}, {task.mode.name}, {task.scorer.name}"
    ]
    for index, image in enumerate(example.images):
        lines.append(f"image {index}: {image.location}" + (f" {image.crop}" if image.crop else ""))
    lines += [f"caption {index}: {caption}" for index, caption in enumerate(example.captions)]
    replies = outcome.details.get("replies", ())
    for index, prompt in enumerate(task.scorer.prompts(example)):
        model = lazy_model.model
        lines.append(f"--- prompt {index + 1}, with {', '.join(p.name for p in prompt.pictures)}")
        if hasattr(model, "render"):
            lines.append(model.render(prompt))
        else:
            lines += [f"system: {prompt.system}", prompt.text] if prompt.system else [prompt.text]
        lines += [f"--- reply: {reply}" for reply in replies[index : index + 1]]
    if outcome.scores is None:
        return "\n".join([*lines, f"not scored: {outcome.error}"])
    for index, scores in enumerate(outcome.scores):
        lines.append(f"scores for image {index}: " + "  ".join(f"{s:.6f}" for s in scores))
    return "\n".join([*lines, "right" if outcome.correct else "wrong"])
