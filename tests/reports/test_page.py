"""The page in Chromium, used with the mouse and the keyboard."""

import io
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.examples.picture import SCENE_SCHEME, Picture
from pytest_vlmcomp.examples.scenes import Figure, describe
from pytest_vlmcomp.reports import html
from pytest_vlmcomp.reports.printable import printable
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Mode, Run
from tests.support.browser import AXE, DESKTOP, PHONE, chromium
from tests.support.reported import HOSTILE, hostile_run, judged, verdict
from tests.support.runs import make_example, make_mode_run, make_run, make_section, with_outcomes

pytestmark = pytest.mark.browser
at_both_widths = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])

SCENE = Picture("star", SCENE_SCHEME + describe([Figure("red", "star", 192, 192, 90)]))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with chromium(executable, tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page of runs, each with its verdicts, and sees that it stays quiet and offline."""

    def show(*runs, **options):
        page = html.render_page({f"run{n}": run for n, run in enumerate(runs)})
        (tmp_path / "report.html").write_text(page, encoding="utf-8")
        browser.open(tmp_path / "report.html", **options)

    yield show
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert len([url for url in requests if not url.startswith(("data:", "blob:"))]) == 1


def scored(name, rows, **fields):
    """A section from each row's scores and the fields of its example."""
    examples = [make_example(n, *name.split("/"), **own) for n, (_, own) in enumerate(rows)]
    outcomes = [Outcome(e, row[0], content=e.id) for e, row in zip(examples, rows, strict=True)]
    section = make_section("." * len(rows), name, examples=examples, **fields)
    return replace(section, outcomes=tuple(outcomes), pending=())


def red_run():
    """Of 60 cats, 0 to 9 broke, and only they are about left and right. One dog was fixed."""
    sides = {"captions": ("A cat left of a mat.", "A cat right of a mat."), "tags": ("side",)}
    cats = [(((0.25, 0.5),), {"images": (SCENE,), **sides})] * 10 + [(((0.5, 0.25),), {})] * 50
    run = make_run(
        scored("pets/cats", cats),
        with_outcomes(make_section("10x=", "pets/dogs"), details={"replies": ["It is B"]}),
        started="2026-03-04T05:06:07+00:00",
        commit="1a2b3c4" + "d" * 33,
    )
    broken = [("cats", str(n)) for n in range(10)]
    failure = verdict("pets/cats", "failed", "regressed", broken=broken)
    margins = {"cats": {str(n): n + 1.0 for n in range(60)}}
    return run, judged(
        replace(failure, change=replace(failure.change, margins_before=margins)),
        verdict("pets/dogs", fixed=[("dogs", "0")]),
        verdict("pets/(pooled)", "failed", broken=broken, fixed=[("dogs", "0")]),
        record_made="tiny, 2026-01-02",
    )


def ids(browser):
    return [path.removeprefix("pets/") for path in browser.texts("#cards h3")]


def outcomes(browser):
    return browser.texts("fieldset label:not([hidden])")


def two_modes(was="1" * 40, now="0" * 20 + "1" * 20):
    """One model with and without a demonstration. By default, that breaks half of its rows."""
    examples = [make_example(n, images=(replace(SCENE, name=f"{n}.png"),)) for n in range(len(was))]
    old, new = (make_section(pattern, examples=examples) for pattern in (was, now))
    return Run((make_mode_run(old), make_mode_run(new, mode=Mode(1, "real")))), ()


@at_both_widths
def test_the_first_screen_has_every_failure_with_its_change(browser, show, size):
    run, [judgement] = red_run()
    failures = [replace(judgement.verdicts[0], name=f"sugarcrepe/replace_{n}xx") for n in range(8)]
    show((run, [replace(judgement, verdicts=(judgement.verdicts[1], *failures))]), size=size)
    assert browser.texts("#verdicts .change.failed") == ["\N{MINUS SIGN}10.0"] * 8
    last = browser.box("#verdicts tr:nth-child(9) .change")
    assert last["right"] <= size[0]
    assert last["bottom"] <= size[1]
    for part in (".plot svg", ".interval", ".zero", "td:last-child"):
        box = browser.box(f"#verdicts tr:nth-child(9) {part}")
        assert 0 <= box["left"] <= box["right"] <= size[0], part
    assert browser.box("#verdicts td svg")["width"] > 200
    assert "2026-03-04 05:06 UTC · commit 1a2b3c4 " in browser.texts(".run")[0]
    assert browser.texts(".group")[0].endswith("against baseline tiny (tiny, 2026-01-02)")


def test_the_mouse_leads_from_a_failure_to_its_cause(browser, show):
    show(red_run())
    browser.click("#verdicts th a[href*=cats]")
    assert browser.box("#examples")["top"] == pytest.approx(0, abs=1)
    assert ids(browser) == [f"cats/{n}" for n in reversed(range(10))]
    assert browser.texts(".margin")[0] == "Margin +10 → \N{MINUS SIGN}0.25"
    assert browser.texts(".card:first-child mark") == ["left", "right"]
    assert browser.texts(".stands-out") == [f"{t} 10 of 10" for t in ("side", "left", "right")]
    assert "the 17% overall" in browser.texts("#common p")[0]
    assert "The largest fall comes first" in browser.texts("#meaning")[0]

    small = browser.box(".card img")
    browser.click(".card img")
    assert browser.box("dialog img")["height"] > 2 * small["height"]
    browser.click("#close")
    browser.settle("!location.hash.includes('open')")

    browser.click(".stands-out a")
    assert outcomes(browser) == ["all 10", "broken 10"]
    browser.click("#having")
    assert outcomes(browser) == ["all 60", "broken 10", "right 50"]


def test_the_keyboard_does_it_all_and_keeps_its_place(browser, show):
    show(red_run())
    browser.tab_to("a[href*=pooled]")
    browser.press("Enter", "Tab")
    assert browser.has_focus("[name=metric]")
    assert browser.texts("#count") == ["1 to 10 of 10"]
    browser.tab_to("[name=outcome]")
    browser.press("ArrowRight")
    assert ids(browser) == ["dogs/2"]
    browser.press(*["ArrowRight"] * 3)
    browser.tab_to("#cards + .pages [data-turn='1']")
    for expected in ("25 to 48 of 50", "49 to 50 of 50", "49 to 50 of 50"):
        browser.press("Enter")
        assert browser.texts("#count") == [expected]
        assert browser.has_focus("#count ~ [data-turn='1']")
        assert 0 <= browser.box(":focus")["top"] < DESKTOP[1]
    browser.tab_to("[name=q]")
    browser.press(*"left", "Tab", "ArrowRight", "ArrowRight")
    browser.tab_to(".card button")
    browser.press("Enter")
    assert browser.has_focus("dialog button")
    browser.press("Escape")
    browser.settle("!location.hash.includes('open')")
    assert browser.has_focus("#cards button")


@at_both_widths
def test_the_reasons_block_the_page_until_they_are_closed(browser, show, size):
    show(red_run(), size=size)
    browser.click(".why")
    assert browser.texts("dialog:modal pre") == ["pets/(pooled) failed"]
    browser.of("#verdicts th a", "focus()")
    assert browser.has_focus("#close")
    assert browser.evaluate("getComputedStyle(document.documentElement).overflow") == "hidden"
    browser.click("#close")
    browser.settle("location.hash === ''")
    assert not browser.of("dialog", "open")
    assert browser.has_focus(".why")


@at_both_widths
def test_an_enlarged_example_has_a_link_and_back_keeps_the_filter(browser, show, size):
    show(two_modes(), size=size)
    browser.click("#changes a[href$=broken]")
    filtered, cards = browser.evaluate("location.hash"), ids(browser)
    browser.click(".card:nth-child(3) img")
    enlarged, link = browser.texts("dialog:modal .card"), browser.evaluate("location.hash")
    place = browser.evaluate("scrollY")
    assert browser.texts("dialog h3") == [f"pets/{cards[2]}"]
    browser.back()
    assert not browser.of("dialog", "open")
    assert (browser.evaluate("location.hash"), ids(browser)) == (filtered, cards)
    assert browser.evaluate("scrollY") == place

    show(two_modes(), address=link, size=size)
    assert browser.texts("dialog:modal .card") == enlarged
    browser.click("#close")
    browser.settle(f"location.hash === '{filtered}'")
    assert ids(browser) == cards


@at_both_widths
@pytest.mark.parametrize(
    ("now", "sentence", "word"),
    [
        (
            "0" * 20 + "1" * 20,
            "is 50.0 points below tiny 0-shot. The difference is real",
            "real loss",
        ),
        (
            "0" + "1" * 39,
            "is 2.5 points below tiny 0-shot. That could be chance",
            "could be chance",
        ),
        ("0" * 5 + "1" * 35, "is 12.5 points below tiny 0-shot. The evidence", "borderline"),
        ("1" * 40, "gets the same rows right as tiny 0-shot", "no change"),
    ],
    ids=["real", "chance", "borderline", "same"],
)
def test_it_says_in_words_whether_a_difference_is_real(browser, show, size, now, sentence, word):
    show(two_modes(now=now), size=size)
    assert f"On pets/all, tiny 1-shot-real {sentence}" in browser.of(".findings", "innerText")
    assert browser.texts("[data-reference='0'] td.words") == [word] * 2
    assert browser.of("#changes .wide", "scrollWidth") == browser.of(
        "#changes .wide", "clientWidth"
    )
    assert browser.texts("#tables td b") == ([] if word == "no change" else ["100.0"] * 2)


def test_all_is_all_and_each_count_follows_the_other_filters(browser, show):
    show(red_run())
    assert outcomes(browser) == [
        "all 64", "broken 10", "unscored 1", "fixed 1", "wrong 2", "right 50",
    ]  # fmt: skip
    assert ids(browser)[9:14] == ["cats/0", "dogs/2", "dogs/0", "dogs/1", "dogs/3"]
    assert browser.texts(".card pre")[:2] == ["Cannot read image", "Reply: It is B"]
    assert browser.texts(".margin")[12] == "Margin 0 A tie counts as wrong."
    browser.paste("[name=q]", '"on mat"')
    assert outcomes(browser) == ["all 54", "unscored 1", "fixed 1", "wrong 2", "right 50"]
    browser.click("label:has([value=wrong])")
    assert browser.texts("[name=metric] option") == [
        "every subset (2)", "pets/(pooled) (2)", "pets/all (2)", "pets/cats (0)", "pets/dogs (2)",
    ]  # fmt: skip


def test_search_finds_what_the_terminal_prints(browser, show):
    show(red_run())
    for query, expected in {
        "cats/1": ["cats/1"],
        "pets/dogs/1:": ["dogs/1"],
        "cats/3, dogs/1, cats/2.": ["cats/3", "cats/2", "dogs/1"],
        "Broken: cats/3, cats/2 and 8 more.": ["cats/3", "cats/2"],
        "cannot read": ["dogs/2"],
        "2": ["cats/2", "dogs/2"],
        "evals/test_pets.py::test_pets[tiny-0-shot-cats-4]": ["cats/4"],
        "dogs-3.jpg": ["dogs/3"],
        "  42   CAT ": ["cats/42"],
        "cat giraffe": [],
    }.items():
        browser.paste("[name=q]", query)
        assert ids(browser) == expected, query


@at_both_widths
def test_search_finds_whole_words_and_phrases_and_marks_them(browser, show, size):
    captions = [
        "A man's red cup",
        "A woman, a cup: red",
        "2 dogs (C++)",
        "Two dogs",
        "黑猫追狗",
        "Café",
    ]
    rows = [
        (((n / 10, 1),), {"captions": (caption, "x"), "image": f"man-{n}2.jpg"})
        for n, caption in enumerate(captions)
    ]
    show((make_run(scored("pets/cats", rows)), ()), size=size)
    for query, (found, marked) in {
        "MAN": ([0], ["man"]),
        "man\N{RIGHT SINGLE QUOTATION MARK}s": ([0], ["man's"]),
        "2 dogs": ([2], ["2", "dogs"]),
        "red cup": ([0, 1], ["red", "cup", "cup", "red"]),
        '"red cup"': ([0], ["red cup"]),
        "“cup red” woman": ([1], ["woman", "cup: red"]),
        '"two dogs': ([3], ["Two dogs"]),
        "dog": ([], []),
        "two dog*": ([3], ["Two", "dogs"]),
        "(c++)": ([2], ["C", "++"]),
        "猫": ([4], ["猫"]),
        "caf": ([], []),
        "man-32": ([3], []),
    }.items():
        browser.paste("[name=q]", query)
        assert ids(browser) == [f"cats/{n}" for n in found], query
        assert browser.texts("mark.found") == marked, query


def test_a_retrieval_card_shows_the_true_caption_and_its_strongest_rivals(browser, show):
    fields = {"captions": tuple(f"caption {n}" for n in range(50)), "images": (SCENE,)}
    show((make_run(scored("pets/all", [((tuple(map(float, range(50))),), fields)])), ()))
    assert browser.texts(".caption") == [f"caption {n}" for n in (0, 49, 48, 47)]
    assert "and 46 more captions" in browser.texts(".card")[0]
    browser.click(".card img")
    assert len(browser.texts("dialog .caption")) == 50


def test_a_view_can_be_shared_and_back_restores_the_controls(browser, show):
    def view():
        controls = browser.evaluate("[...new FormData(document.forms.filters).values()]")
        return controls, ids(browser)

    show(red_run())
    views = [view()]
    browser.click("#verdicts th a[href*=cats]")
    views.append(view())
    browser.click("label:has([value=right])")
    views.append(view())
    browser.click("[name=q]")
    browser.press(*"on mat")
    views.append(view())
    browser.click("[data-turn='1']")
    shared, address = view(), browser.evaluate("location.hash")
    assert shared[0] == ["0", "baseline", "pets/cats", "on mat", "right"]
    for earlier in reversed(views):
        browser.back()
        assert view() == earlier
    show(red_run(), address=address)
    assert view() == shared
    show(red_run(), address="#examples?model=9&against=0&metric=gone&outcome=x&page=-3")
    assert view() == views[0]


def test_two_runs_are_compared_row_by_row(browser, show):
    old = make_run(make_section("1110"), make_section("11", "pets/dogs"))
    new = make_run(make_section("1001"), make_section("00", "pets/dogs", images="xy"))
    show((old, ()), (new, ()))
    cells = browser.texts("[data-reference='0'] td")
    assert (cells[1], cells[5:9]) == ("\N{MINUS SIGN}25.0", ["75.0", "50.0", "2", "1"])
    assert cells[9].startswith("Not compared: no scored row is in both")
    assert outcomes(browser) == ["all 6", "broken 2", "fixed 1", "wrong 2", "right 1"]
    assert browser.texts(".card:first-child td:last-child > *")[:2] == ["0.1000", "was 0.9000"]
    browser.tab_to("#reference")
    browser.press("ArrowDown")
    browser.click("[data-reference='1'] a[href$=broken]")
    assert ids(browser) == ["cats/3"]
    assert browser.texts(".margin") == ["Margin +0.4 → \N{MINUS SIGN}0.4"]


def card(browser):
    """Each caption's truth, the scores that should have been lower, and the other measures."""
    return [browser.texts(f"#cards {part}") for part in ("[scope=row]", "strong", ".others")]


def test_cards_are_right_for_every_shape(browser, show):
    pair = {"images": (SCENE, replace(SCENE, name="other"))}
    two_true = {"captions": ("a red cat", "the cat is red", "a blue cat"), "true_captions": 2}
    run = make_run(
        scored("a/true", [(((0.9, 0.4, 0.5),), two_true)]),
        scored("b/image", [(((0.4,), (0.5,)), {**pair, "captions": ("a cat",)})]),
        scored("c/pair", [(((0.9, 0.8), (0.1, 0.2)), pair)]),
        scored(
            "d/pair", [(((0.9, 0.8), (0.1, 0.2)), pair)], measures=(Measure("text", "captions"),)
        ),
        scored("e/rare", [(((0.1, 0.2),), {"counted": False})]),
    )
    show((run, ()))
    assert outcomes(browser) == ["all 5", "wrong 3", "right 1", "not counted 1"]
    browser.paste("[name=q]", "a/true/0")
    assert card(browser) == [["true", "true", "false"], ["0.5000"], []]
    assert browser.texts("mark") == ["red", "the", "is red", "blue"]
    browser.paste("[name=q]", "b/image/0")
    assert card(browser) == [["image 1"], ["0.5000"], []]
    browser.paste("[name=q]", "c/pair/0")
    assert card(browser) == [["image 1", "image 2"], ["0.8000"], ["text right · image wrong"]]
    browser.paste("[name=q]", "d/pair/0")
    assert card(browser) == [["image 1", "image 2"], [], []]


def test_a_bundle_is_one_card(browser, show):
    rows = [
        (((score, 0.5),), {"bundles": (key,)})
        for score, key in zip((1, 0, 1, 1), "aabb", strict=True)
    ]
    section = scored("pets/a", rows, measures=(Measure("a"), Measure("a_pair", bundle=0)))
    show((make_run(section), judged(verdict("pets/a_pair", "failed", broken=[("a", "1")]))))
    assert browser.texts(".others") == ["a_pair wrong"] * 2 + ["a_pair right"] * 2
    browser.click("#verdicts th a")
    assert outcomes(browser) == ["all 2", "broken 1", "right 1"]
    assert "The lowest comes first" in browser.texts("#meaning")[0]  # The record has no margins.
    assert ids(browser) == ["a/0", "a/1"]
    assert browser.texts(".card strong") == ["0.5000"]


def test_words_that_trade_places_are_marked_and_chance_does_not_stand_out(browser, show):
    pairs = {
        ("A red cup, blue hat", "a blue cup, red hat"): "red|blue|blue|red",
        ("the dog bites man", "the man bites dog"): "dog|man|man|dog",
        ("a red blue hat", "a blue red hat"): "red blue|blue red",
        ("a café", "a small café"): "small",
        ("猫追狗", "狗追猫"): "猫|狗|狗|猫",
    }
    rows = [(((n / 10, 1),), {"captions": captions}) for n, captions in enumerate(pairs)]
    show((make_run(scored("pets/cats", rows), make_section("1111", "pets/dogs")), ()))
    for number, expected in enumerate(pairs.values(), 1):
        assert browser.texts(f".card:nth-child({number}) mark") == expected.split("|")
    assert "red" in browser.texts("#common a")
    assert "red" not in browser.texts(".stands-out a")


@pytest.mark.parametrize("largest_plain", [0, html.LARGEST_PLAIN_DATA], ids=["packed", "plain"])
def test_hostile_text_stays_text(browser, show, monkeypatch, largest_plain):
    monkeypatch.setattr(html, "LARGEST_PLAIN_DATA", largest_plain)
    run, judgements = hostile_run()
    show((replace(run, commit=HOSTILE), judgements))
    browser.click("#verdicts th a")
    assert browser.texts("#count") == ["1 to 1 of 1"]
    assert printable(text := browser.texts("body")[0]) == text
    assert browser.evaluate("[window.hacked, document.scripts.length, document.images.length]") == [
        None,
        3,
        0,
    ]
    for selector in (
        ".caption",
        ".card h3",
        ".card pre",
        ".absent",
        ".reasons",
        "#tables tbody th",
    ):
        assert printable(HOSTILE) in browser.texts(selector)[0], selector


def test_a_run_without_results_has_a_page(browser, show):
    show((Run((), stopped="No model loaded"), ()), (make_run(make_section("..")), ()))
    assert browser.texts("#count") == ["No example matches."]
    show((Run((), stopped="No model loaded"), ()))
    assert browser.texts("h1") == ["vlmcomp failed"]


@pytest.mark.skipif(not AXE.exists(), reason="Run `npm install --prefix .tools/axe axe-core`")
@pytest.mark.parametrize(("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_it_is_accessible_and_fits(browser, show, size, scheme):
    other = make_run(
        make_section("1101", "pets/dogs"), make_section("t", "pets/pairs", paired=True)
    )
    show((other, ()), red_run(), address="#examples?outcome=broken", size=size, scheme=scheme)
    browser.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    assert browser.accessibility_faults() == []
    assert browser.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert (Image.open(io.BytesIO(browser.screenshot())).convert("L").getpixel((2, 2)) > 128) == (
        scheme == "light"
    )

    browser.click(".card img")
    assert browser.accessibility_faults() == []
