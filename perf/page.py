"""What the report page costs for all 90,606 rows of the paper's benchmarks, gated and red.

    python -m perf.page DATA

DATA holds `sugarcrepe/`. Its photos stand in for all the others, and its words, drawn at random,
make captions of each subset's form. Needs Chromium.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run
from tests.support.browser import chromium
from tests.support.reported import saved
from tests.support.runs import make_run, make_section

# Rows, the form of their captions, and how many rows share a picture.
SUBSETS = {
    "sugarcrepe/all": (7_511, "replace", 5),
    "aro/vg_relation": (23_937, "swap", 2),
    "aro/vg_attribution": (28_748, "swap", 2),
    "aro/coco_order": (25_010, "shuffle", 5),
    "aro/flickr_order": (5_000, "shuffle", 5),
    "winoground/all": (400, "swap", 1),
}
FILTERS = (
    "outcome=broken",
    "outcome=wrong",
    "outcome=wrong&page=2",
    "metric=aro/all",
    "q=a",
    "q=table+white",
    "q=%22a+man%22",
    "q=coco_order/12345",
    "having=word:man",
    "outcome=right",
)
APPLY = """history.pushState({{}}, "", "#examples?{}");
dispatchEvent(new PopStateEvent("popstate", {{state: {{}}}}));
new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))"""


def captions_of(form: str, words: list[str], draw: random.Random) -> tuple[str, ...]:
    true = draw.choices(words, k=11)
    if form == "swap":
        return tuple(f"the {a} is {true[2]} the {b}" for a, b in (true[:2], true[1::-1]))
    if form == "replace":
        return " ".join(true), " ".join([*true[:5], draw.choice(words), *true[6:]])
    return " ".join(true), *(" ".join(draw.sample(true, len(true))) for _ in range(4))


def scored_run(data: Path, noise: float) -> Run:
    files = sorted((data / "sugarcrepe").glob("*.json"))
    rows = [row for file in files for row in json.loads(file.read_text()).values()]
    words = [word for row in rows for word in row["caption"].split()]
    photos = sorted((data / "sugarcrepe" / "val2017").iterdir())
    same, own = random.Random(0), random.Random(1)
    sections = []
    for name, (size, form, sharing) in SUBSETS.items():
        outcomes = []
        for row in range(size):
            number, texts = row // sharing, captions_of(form, words, same)
            picture = Picture(f"{name}-{number:012}.jpg", str(photos[number % len(photos)]))
            group = same.choice(words) if form == "swap" else None
            example = Example(*name.split("/"), str(row), (picture,), texts, group)
            scores = [same.gauss(0.2 if place else 0.22, 0.02) for place in range(len(texts))]
            noisy = tuple(score + own.gauss(0, noise) for score in scores)
            outcomes.append(Outcome(example, (noisy,), content=f"{same.getrandbits(256):064x}"))
        sections.append(replace(make_section("1", name), outcomes=tuple(outcomes)))
    return make_run(*sections)


def make_page(folder: Path) -> None:
    for options in (["--no-pictures"], []):
        start = time.perf_counter()
        process = subprocess.Popen(
            [Path(sys.executable).with_name("vlmcomp"), "report", folder, *options]
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("vlmcomp report failed.")
        taken, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        print(f"  in {taken:.1f} s, with {cpu:.1f} s of CPU", *options)


def use_page(folder: Path) -> None:
    with chromium(shutil.which("chromium"), folder / "profile") as browser:
        # The time of the page's own thread, which other programs' load leaves alone.
        browser.call("Performance.enable", timeDomain="threadTicks")

        def seconds() -> float:
            metrics = browser.call("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

        browser.open(folder / "report.html", "#examples")
        print(f"Opening: {seconds():.1f} s, for {browser.texts('#count')[0]}")
        for address in FILTERS:
            times = []
            for _ in range(5):
                browser.evaluate(APPLY.format(""))  # The page does not redraw a view that it shows.
                start = seconds()
                browser.evaluate(APPLY.format(address))
                times.append(1000 * (seconds() - start))
            print(f"{address}: {statistics.median(times):.0f} ms, at most {max(times):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    run = scored_run(data, noise=0.01)
    judgements = compare(scored_run(data, noise=0), run).judgements
    with tempfile.TemporaryDirectory() as name:
        make_page(saved(Path(name), run, judgements))
        use_page(Path(name))


if __name__ == "__main__":
    main()
