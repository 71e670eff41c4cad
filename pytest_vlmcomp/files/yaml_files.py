"""Reading the YAML files that people write, with messages that name the file and the line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_vlmcomp.errors import UsageError, unknown_name

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
"""Counted with every alias written out."""

M = TypeVar("M", bound=BaseModel)

_TAG = "tag:yaml.org,2002:"
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)")
_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2}")


def read_yaml(path: Path, schema: type[M]) -> M:
    """Parse and validate a file. An empty one counts as `{}`."""
    root, data = _parse(path)
    try:
        return schema.model_validate({} if data is None else data)
    except ValidationError as error:
        raise UsageError(_explain(path, root, schema, error.errors())) from error


class _Loader(yaml.SafeLoader):
    def __init__(self, path: Path, content: bytes) -> None:
        super().__init__(content)
        self._path = path
        self._values = self._level = self._deepest = 0
        self._anchored: dict[str, tuple[int, int]] = {}  # Values and levels, once it is closed.

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Hold the limits while reading, before anything expands an alias."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        where = _at(self._path, event)
        values, levels = 1, int(isinstance(event, yaml.CollectionStartEvent))
        if isinstance(event, yaml.AliasEvent) and event.anchor in self.anchors:
            if event.anchor not in self._anchored:
                raise UsageError(f"{where}: the alias *{event.anchor} contains itself.")
            values, levels = self._anchored[event.anchor]
        values_before, deepest_before = self._values, self._deepest
        self._values, self._deepest = self._values + values, self._level + levels
        if self._deepest > MAX_DEPTH:
            raise UsageError(f"{where}: nested over the limit of {MAX_DEPTH} levels.")
        if self._values > MAX_VALUES:
            raise UsageError(f"{where}: over the limit of {MAX_VALUES:,} values, aliases included.")
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        self._anchored[event.anchor] = self._values - values_before, self._deepest - self._level
        self._deepest = max(self._deepest, deepest_before)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML lets the last of two equal keys win, silently."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines:
                cause = f"the key {key.value!r} is repeated from line {lines[key.value]}"
                raise UsageError(f"{_at(self._path, key)}: {cause}. Keep one.")
            lines[key.value] = key.start_mark.line + 1
        return node

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        """Undo YAML 1.1's surprises: 070 is not 56, 1:30 is not 90, and 1e-3 is a number."""
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if _EXPONENT.fullmatch(value):
            return _TAG + "float"
        if (
            tag in (_TAG + "timestamp", _TAG + "value")
            or (tag == _TAG + "int" and not _DECIMAL.fullmatch(value))
            or (tag == _TAG + "float" and ":" in value)
        ):
            return _TAG + "str"
        return tag


def _parse(path: Path) -> tuple[yaml.Node | None, object]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a YAML file.")
    try:
        loader = _Loader(path, content)
        root = loader.get_single_node()
        return root, root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise UsageError(_syntax_message(path, content, error)) from error
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{path} is not plain UTF-8 text ({error.reason}, at position {error.position}). "
            "Save it as UTF-8."
        ) from error
    except (ValueError, LookupError, AttributeError) as error:  # A tag such as `!!int x`.
        raise UsageError(f"{path} holds a value that cannot be read: {error}") from error


def _at(path: Path, place: yaml.Node | yaml.Event | None) -> str:
    mark = place.start_mark if place else None
    return f"{path}, line {mark.line + 1}" if mark else str(path)


def _syntax_message(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> str:
    # Text pasted from a page or a chat has these, and the parser notices only on the next line.
    last = error.problem_mark.line + 1 if error.problem_mark else 0
    for number, line in enumerate(content.splitlines()[:last], 1):
        if number >= last - 1 and ":\u00a0".encode() in line:
            return f"{path}, line {number}: a no-break space follows the ':'. Type a plain space."
    problem = error.problem or "not valid YAML"
    where = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else str(path)
    if "'\\t'" in problem:
        return f"{where}: YAML does not allow a tab here. Use spaces."
    if "mapping values are not allowed" in problem:
        return f"{where}: unexpected ':'. Check the indentation, and quote text that has a colon."
    if error.context and error.context_mark:
        return f"{where}: {error.context} from line {error.context_mark.line + 1}, {problem}."
    return f"{where}: {problem}."


def _explain(
    path: Path, root: yaml.Node | None, schema: type[BaseModel], errors: Sequence[ErrorDetails]
) -> str:
    def telling(error: ErrorDetails) -> tuple[bool, int, bool]:
        # A misspelt key also makes the right one missing, and a union fails once per member.
        depth = len(_follow(root, error["loc"])[0])
        return error["type"] == "extra_forbidden", depth, not error["type"].endswith("_type")

    error = max(errors, key=telling)
    steps, node = _follow(root, error["loc"])
    where = _at(path, node)
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        return f"{where}: {unknown_name('key', str(key), _keys_under(schema, parents))}"
    if error["type"] == "missing":
        return f"{where}: the key {error['loc'][-1]!r} is missing."
    keys = ".".join(step for step in steps if isinstance(step, str))
    return f"{where}: {keys}: {_cause(error)}" if keys else f"{where}: {_cause(error)}"


def _cause(error: ErrorDetails) -> str:
    kind, given = error["type"], error["input"]
    if kind in ("value_error", "assertion_error"):
        return str(error["ctx"]["error"]).rstrip(".") + "."
    shown = "nothing" if given is None else f"{given!r:.80}"
    if kind == "string_type" and isinstance(given, int | float):
        return f"expected text, but YAML reads this as {shown}. Put it in quotes."
    if kind in ("model_type", "dict_type"):
        return f"expected `key: value` lines, but found {shown}."
    return f"{error['msg']}, but found {shown}."


def _follow(
    root: yaml.Node | None, location: Sequence[int | str]
) -> tuple[list[int | str], yaml.Node | None]:
    """The steps of an error's location that exist in the file, and the node to point at."""
    steps: list[int | str] = []
    node = pointed = root
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = pointed = node.value[step]
            steps.append(step)
        elif isinstance(node, yaml.MappingNode):
            # Merged keys come first, and the mapping's own override them.
            for key, value in reversed(node.value):
                if key.value == str(step):
                    node, pointed = value, key
                    steps.append(str(step))
                    break
    return steps, pointed


def _keys_under(schema: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    models = list(_models_in(schema))
    for step in location:
        models = [
            nested
            for model in models
            for name, field in model.model_fields.items()
            if step == (field.alias or name)
            for nested in _models_in(field.annotation)
        ] or models
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, RootModel):
        yield from _models_in(annotation.model_fields["root"].annotation)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
