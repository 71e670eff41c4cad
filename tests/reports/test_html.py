import base64
import io
import json
import random
import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.reports.html import render_page, write_report
from pytest_vlmcomp.reports.printable import printable
from pytest_vlmcomp.results.run import Mode, Run
from tests.support.browser import chromium
from tests.support.reported import HOSTILE, hostile_run, judged, saved, verdict
from tests.support.runs import make_example, make_mode_run, make_run, make_section, with_outcomes


def data_of(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])


def left_out(page):
    found = re.search(r'<div id="left-out">(.*?)</div>', page, re.DOTALL)
    return found[1] if found else ""


@pytest.fixture
def photo(tmp_path):
    """Red on the left and blue on the right."""
    image = Image.new("RGB", (800, 400), "red")
    image.paste("blue", (400, 0, 800, 400))
    image.save(tmp_path / "photo.png")
    return Picture("photo.png", str(tmp_path / "photo.png"))


def pictured(pattern, picture, name="pets/cats"):
    examples = [
        make_example(row, *name.split("/"), images=(picture,)) for row in range(len(pattern))
    ]
    return make_section(pattern, name, examples=examples)


def test_examples_are_sorted_into_kinds_with_old_and_new_outcome():
    judgements = judged(
        verdict("pets/all", broken=[("cats", "1")]),
        verdict("pets/cats", "failed", broken=[("cats", "1")], fixed=[("cats", "2")]),
    )
    run = make_run(make_section("1010x=."), make_section("10", "other/cats"))
    cards = data_of(render_page(run, judgements))["cards"]
    assert [(card["kind"], card["id"], card["outcome"]) for card in cards] == [
        ("broken", "1", "Was right, now wrong."),
        ("unscored", "4", "Not scored."),
        ("fixed", "2", "Was wrong, now right."),
        ("wrong", "3", "Was wrong, still wrong."),
        ("wrong", "1", "Wrong."),
        ("wrong", "5", "Was wrong, still wrong. A tie counts as wrong."),
    ]


def test_a_pair_can_break_in_one_score_and_be_fixed_in_another():
    judgements = judged(
        verdict("pets/text", fixed=[("pairs", "0")]), verdict("pets/image", broken=[("pairs", "0")])
    )
    run = make_run(make_section("t", "pets/pairs", paired=True))
    [card] = data_of(render_page(run, judgements))["cards"]
    assert card["kind"] == "broken"
    assert card["outcome"] == (
        "Text right, image wrong. pets/text: was wrong, now right. "
        "pets/image: was right, now wrong."
    )


def test_a_picture_is_embedded_once_as_the_model_saw_it(photo):
    run = make_run(pictured("00", replace(photo, crop=(400, 0, 800, 400))))
    [address] = data_of(render_page(run, ()))["pictures"]
    image = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
    assert image.size == (320, 320)
    assert image.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=5)


def test_winogrounds_pictures_need_asking_for(photo):
    run = make_run(pictured("0", photo, "winoground/all"))
    page = render_page(run, ())
    assert "data:image" not in page
    assert "may not be republished" in left_out(page)
    assert "data:image" in render_page(run, (), winoground_pictures=True)


def test_a_missing_picture_is_counted():
    page = render_page(make_run(make_section("00")), ())
    assert len(data_of(page)["cards"]) == 2
    assert "missing or broken on this machine: 2" in left_out(page)


def test_the_chart_places_each_figure():
    judgements = judged(verdict("pets/cats", threshold=60.0, recorded=90.0))
    page = render_page(make_run(make_section("1110")), judgements)
    for mark in ('accuracy" cx="75.0%', 'record" x1="90.0%', 'threshold" x1="60.0%'):
        assert mark in page
    assert 'chance" x1="50.0%' in page


def test_breakdowns_set_modes_side_by_side():
    first, second = (
        make_section(pattern, "aro/vg_relation", groups=["on", "on", "behind"], is_sample=True)
        for pattern in ("110", "101")
    )
    run = Run((make_mode_run(first), make_mode_run(second, mode=Mode(1, "real"))))
    text = " ".join(re.sub(r"<[^>]*>", " ", render_page(run, (), pictures=False)).split())
    assert "on 100.0* (n=2) 50.0* (n=2) behind 0.0* (n=1) 100.0* (n=1)" in text


def test_a_full_page_keeps_its_size_the_broken_examples_and_every_subset(tmp_path):
    noise = Image.frombytes("RGB", (400, 400), random.Random(0).randbytes(400 * 400 * 3))
    noise.save(tmp_path / "noise.png")
    examples = [
        make_example(row, images=(Picture("n", str(tmp_path / "noise.png"), (0, 0, 200, 9 + row)),))
        for row in range(300)
    ]
    run = make_run(make_section("0" * 300, examples=examples), make_section("0" * 900, "pets/dogs"))
    many = [verdict(f"pets/{number}") for number in range(300)]
    judgements = judged(*many, verdict("pets/dogs", "failed", broken=[("dogs", "899")]))
    page = render_page(run, judgements, limit=200_000)
    assert 180_000 < len(page.encode()) <= 200_000
    cards = data_of(page)["cards"]
    assert (cards[0]["kind"], cards[0]["id"]) == ("broken", "899")
    assert {card["subset"] for card in cards[1:3]} == {"pets/cats", "pets/dogs"}
    assert f"{1200 - len(cards):,} of 1,199 wrong examples" in left_out(page)
    assert "of 301 verdicts" in left_out(page)
    assert "Pictures for which there was no room" in left_out(page)
    assert "<pre>pets/dogs failed</pre>" in page


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with chromium(executable, tmp_path_factory.mktemp("profile")) as page:
        yield page


def assert_quiet_and_offline(browser):
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert len([url for url in requests if not url.startswith("data:")]) == 1


@pytest.mark.browser
def test_filters_search_and_pages(browser, photo, tmp_path):
    cats = with_outcomes(pictured("0" * 60 + "1", photo), details={"replies": ["It is B"]})
    run = Run(
        (
            make_mode_run(cats, make_section("000", "pets/dogs")),
            make_mode_run(make_section("01", "pets/dogs"), model="other"),
        )
    )
    judgements = judged(verdict("pets/cats", broken=[("cats", "7")], fixed=[("cats", "60")]))
    browser.open(write_report(saved(tmp_path, run, judgements)))

    assert browser.texts("#count") == ["Examples 1 to 48 of 65."]
    assert browser.evaluate("document.querySelector('.card img').naturalWidth") == 320
    browser.evaluate("document.getElementById('next').click()")
    assert len(browser.texts(".card")) == 17

    browser.enter("subset", "pets/dogs")
    assert len(browser.texts(".card")) == 4
    browser.enter("mode", "0")
    assert len(browser.texts(".card")) == 3
    browser.enter("search", "CAT ON MAT 2")
    assert browser.texts(".card .caption") == ["a cat on mat 2", "a mat on cat 2"]
    browser.enter("kind", "broken")
    assert browser.texts("#count") == ["No examples match."]
    browser.enter("search", "")
    browser.enter("subset", "")
    assert browser.texts(".outcome, .reply") == ["Was right, now wrong.", "Reply: It is B"]
    assert_quiet_and_offline(browser)


@pytest.mark.browser
def test_the_count_says_what_a_selection_lacks(browser, tmp_path):
    page = render_page(make_run(make_section("0" * 500)), (), pictures=False, limit=100_000)
    (tmp_path / "report.html").write_text(page)
    browser.open(tmp_path / "report.html")
    assert f"{500 - len(data_of(page)['cards'])} more" in browser.texts("#count")[0]


@pytest.mark.browser
def test_hostile_text_stays_text(browser, tmp_path):
    browser.open(write_report(saved(tmp_path, *hostile_run())))
    assert browser.evaluate("window.hacked") is None
    assert browser.evaluate("[document.scripts.length, document.images.length]") == [2, 0]
    for selector in (".card .caption", ".verdict pre", ".reply", "#breakdowns td"):
        assert browser.texts(selector)[0].endswith(printable(HOSTILE))
    assert_quiet_and_offline(browser)


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "is_light"), [("light", True), ("dark", False)])
def test_a_phone_in_light_and_dark(browser, photo, tmp_path, scheme, is_light):
    browser.open(write_report(saved(tmp_path, make_run(pictured("01", photo)))), 360, scheme)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    shot = Image.open(io.BytesIO(browser.screenshot())).convert("L")
    darkest, lightest = shot.getextrema()
    assert (shot.getpixel((2, 2)) > 128) == is_light
    assert lightest - darkest > 180
