from contextlib import suppress
from typing import Any

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, RootModel

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.yaml_files import MAX_BYTES, read_yaml


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")
    caption: str


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid")
    tolerance: float | dict[str, float] = 0.5
    parts: list[Part] = []
    free: Any = None


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("yaml") / "a.yaml"

    def read(content, schema=Schema):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path, schema)

    return read


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "\ufeff"])
def test_an_empty_file_gives_the_defaults(read, text):
    assert read(text) == Schema()


def test_byte_order_mark_and_crlf(read):
    assert read("\ufeffparts:\r\n  - caption: café 猫\r\n").parts == [Part(caption="café 猫")]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("070", "070"),
        ("1:30", "1:30"),
        ("2024-01-02", "2024-01-02"),
        ("1e-3", 0.001),
        ("7", 7),
        ("0x1F", "0x1F"),
        ("1_000", 1000),
        ("1_0", "1_0"),
        ("0.5", 0.5),
        ("-3", -3),
        ("0", 0),
    ],
)
def test_scalars_mean_what_they_look_like(read, typed, value):
    assert read(f"free: {typed}").free == value


def test_a_leading_zero_is_not_octal(read):
    assert read("tolerance: 070").tolerance == 70


def test_merge_keys_may_be_overridden(read):
    assert read("free: {a: &a {x: 1, y: 1}, b: {<<: *a, y: 2}}").free["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("free: 1\ntolerence: 2", r"a\.yaml, line 2: Unknown key 'tolerence'.*'tolerance'"),
        ("parts:\n- caption: a\n- captoin: b", "line 3: Unknown key 'captoin'.*'caption'"),
        ("parts:\n- caption: a\n- {}", "line 3: the key 'caption' is missing"),
        ("free:\n  a: 1\n  b: 2\n  a: 3", "line 4: the key 'a' is repeated from line 2"),
        ("tolerance:\n  a/b: 1\n  a/c: lots", "line 3: tolerance.a/c: .*number.*'lots'"),
        ("parts:\n- caption: no", "line 2: .*Put it in quotes"),
        ("parts:\n- caption: sign: stop", "line 2: .*quote text that has a colon"),
        ("parts:\n\t- caption: a", "line 2: .*tab"),
        ("free:\u00a01\ntolerance: 2", "A no-break space"),
        ("free: 1\ntolerance:\u00a02\nparts: []", "from line 2.*A no-break space"),
        ("free: 'open\n\n", "from line 1"),
        ("- a", "line 1: expected `key: value` lines"),
        ("free: 1\n---\nfree: 2", "line 2: .*single document"),
        ("free: café".encode("cp1252"), "Save it as UTF-8"),
        ("free: !!python/name:os.getcwd", "line 1: could not determine a constructor"),
        ("free: !!int x", "cannot be read"),
        pytest.param("- " * 5000, "cannot be read", id="deep"),
        pytest.param("#" * (MAX_BYTES + 1), "limit of 1,000,000 bytes", id="large"),
    ],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_a_message_does_not_write_aliases_out(read):
    items = ["&a0 [x]"] + [f"&a{n} [{f'*a{n - 1},' * 9}]" for n in range(1, 12)]
    with pytest.raises(UsageError, match="expected `key: value` lines") as caught:
        read(f"[{', '.join(items)}]")
    assert len(str(caught.value)) < 300


def test_suggests_keys_inside_a_map_of_models(read):
    with pytest.raises(UsageError, match=r"line 2.*Did you mean 'caption'"):
        read("mine:\n  captions: a", RootModel[dict[str, Part]])


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read .*gone\.yaml"):
        read_yaml(tmp_path / "gone.yaml", Schema)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text())
def test_text_that_pyyaml_wrote_comes_back(read, text):
    assert read(yaml.safe_dump({"parts": [{"caption": text}]})).parts[0].caption == text


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*"\n :-[]{},?'1", "parts", "free", "&a ", "*a ", "<<", "!!set "])))
def test_anything_else_is_read_or_refused(read, pieces):
    with suppress(UsageError):
        assert isinstance(read("".join(pieces)), Schema)
