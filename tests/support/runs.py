"""Builders for runs. A subset is written as a pattern, one character a row:

1 right, 0 wrong, = a tie, x could not be scored, . not tried.
With `paired=True` also t (only the text score is right) and i (only the image score).
"""

from dataclasses import replace

from pytest_vlmcomp.examples.example import Example, Rules
from pytest_vlmcomp.examples.measure import Shape, usual_measures
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, Mode, ModeRun, Run, Section

COSINE = Method("cosine", "standard", "prompts-1", None, "ranking")
CHOICE = Method("choice", "standard", "prompts-2", None, "pairwise")

_PAIRED_SCORES = {
    "1": ((0.9, 0.1), (0.1, 0.9)),
    "0": ((0.1, 0.9), (0.9, 0.1)),
    "=": ((0.5, 0.5), (0.5, 0.5)),
    "t": ((0.9, 0.8), (0.1, 0.2)),
    "i": ((0.9, 0.1), (0.8, 0.2)),
}


def make_example(id, benchmark="pets", subset="cats", *, image=None, paired=False, **fields):
    """Its image is its own unless one is named."""
    name = image or f"{subset}-{id}.jpg"
    names = (name, f"other-{name}") if paired else (name,)
    defaults = {
        "images": tuple(Picture(name, f"/data/{name}") for name in names),
        "captions": (f"a cat on mat {id}", f"a mat on cat {id}"),
    }
    return Example(benchmark, subset, str(id), **{**defaults, **fields})


def make_outcome(example, mark="1", **fields):
    if mark == "x":
        return Outcome(example, None, **{"error": "Cannot read image", **fields})
    if len(example.images) > 1:
        scores = _PAIRED_SCORES[mark]
    else:
        scores = (({"1": 0.9, "0": 0.1, "=": 0.5}[mark], *[0.5] * (len(example.captions) - 1)),)
    content = digest_of([example.captions, example.group, [p.name for p in example.images]])
    return Outcome(example, scores, **{"content": content, **fields})


def make_section(
    pattern,
    name="pets/cats",
    *,
    paired=False,
    ids=None,
    images=None,
    groups=None,
    examples=None,
    rules=None,
    prefix="",
    measures=None,
    method=COSINE,
    **fields,
):
    """`ids`, `images`, `groups` and `examples` have one entry a row."""
    benchmark, subset = name.split("/")
    examples = examples or [
        make_example(
            ids[row] if ids else row,
            benchmark,
            subset,
            paired=paired,
            image=images[row] if images else None,
            group=groups[row] if groups else None,
        )
        for row in range(len(pattern))
    ]
    rows = list(zip(examples, pattern, strict=True))
    return Section(
        benchmark,
        subset,
        rules or Rules(),
        measures or usual_measures(subset, examples[0].shape if examples else Shape(1, 2), prefix),
        method,
        outcomes=tuple(make_outcome(example, mark) for example, mark in rows if mark != "."),
        pending=tuple(example for example, mark in rows if mark == "."),
        **fields,
    )


def make_mode_run(*sections, model="tiny", mode=None, **fields):
    """Unless `subset_names` says otherwise, the sections are all the subsets there are."""
    subset_names = {}
    for section in sections:
        subset_names[section.benchmark] = (*subset_names.get(section.benchmark, ()), section.subset)
    defaults = {"subset_names": subset_names, "baseline_name": model}
    return ModeRun(model, mode or Mode(), sections, **{**defaults, **fields})


def make_run(*sections, **fields):
    """One model in one mode. Takes the fields of both Run and ModeRun."""
    own = {key: fields.pop(key) for key in Run.__dataclass_fields__ if key in fields}
    return Run((make_mode_run(*sections, **fields),), **own)


def scored(margins, name="pets/all", per_image=4, **fields):
    """A section with these margins."""
    defaults = {"images": [f"{name}{row // per_image}.jpg" for row in range(len(margins))]}
    section = make_section("1" * len(margins), name, **defaults | fields)
    rows = zip(section.outcomes, margins, strict=True)
    return replace(section, outcomes=tuple(replace(o, scores=((float(m), 0.0),)) for o, m in rows))


def with_outcomes(section, **fields):
    """Set fields, such as `details` or `blind_scores`, on every outcome."""
    return replace(section, outcomes=tuple(replace(o, **fields) for o in section.outcomes))


def shard_of(run, index, count):
    def part(section):
        mine = section.outcomes[index - 1 :: count]
        ids = {outcome.example.id for outcome in mine}
        others = tuple(o.example for o in section.outcomes if o.example.id not in ids)
        return replace(section, outcomes=mine, pending=others + section.pending)

    runs = tuple(replace(r, sections=tuple(map(part, r.sections))) for r in run.runs)
    return replace(run, runs=runs, shard=(index, count))
