"""Reading the YAML files that people write, with messages that name the file and the line."""

import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_vlmcomp.errors import UsageError, unknown_name

MAX_BYTES = 1_000_000

M = TypeVar("M", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key. PyYAML would silently let the last one win."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines:
                cause = f"the key {key.value!r} is repeated from line {lines[key.value]}. Keep one"
                raise yaml.MarkedYAMLError(problem=cause, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return node

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        """Undo YAML 1.1's surprises: 070 is not 56, 1:30 is not 90, and 1e-3 is a number."""
        if kind is yaml.ScalarNode and implicit[0]:
            if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2}", value):
                return "tag:yaml.org,2002:float"
            if re.match(r"=|[-+]?(0[0-9xb_]|[0-9_]+[:-]|[0-9]+_(?![0-9]{3}(_|\b)))", value):
                return "tag:yaml.org,2002:str"
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]


def read_yaml(path: Path, schema: type[M]) -> M:
    """Parse and validate a file. An empty one counts as `{}`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a YAML file.")
        loader = _Loader(path.read_bytes())
        root = loader.get_single_node()
        data = root and loader.construct_document(root)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        raise UsageError(f"{_at(path, error.problem_mark)}: {_syntax(path, error)}") from error
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path} is not plain text ({error.reason}). Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError, RecursionError) as error:  # As for `!!int x`.
        raise UsageError(f"{path} holds a value that cannot be read: {error}") from error
    try:
        return schema.model_validate({} if data is None else data)
    except ValidationError as error:
        raise UsageError(_explain(path, root, schema, error.errors())) from error


def _at(path: Path, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else str(path)


def _syntax(path: Path, error: yaml.MarkedYAMLError) -> str:
    problem = f"{error.problem}."
    if error.context and error.context_mark:
        problem = f"{error.context} from line {error.context_mark.line + 1}, {problem}"
    if ":\u00a0".encode() in path.read_bytes():  # Text pasted from a web page has these.
        return f"{problem} A no-break space follows a ':' in this file. Type a plain space."
    if r"'\t'" in problem:
        return f"{problem} YAML allows no tab here. Use spaces."
    if "mapping values are not allowed" in problem:
        return f"{problem} Check the indentation, and quote text that has a colon."
    return problem


def _explain(
    path: Path, root: yaml.Node | None, schema: type[BaseModel], errors: Sequence[ErrorDetails]
) -> str:
    def usefulness(error: ErrorDetails) -> tuple[bool, int, bool]:
        # A misspelt key also makes the right one missing, and a union fails once per member.
        depth = len(_follow(root, error["loc"])[0])
        return error["type"] == "extra_forbidden", depth, not error["type"].endswith("_type")

    error = max(errors, key=usefulness)
    steps, node = _follow(root, error["loc"])
    where = _at(path, node and node.start_mark)
    if error["type"] == "extra_forbidden":
        top = schema.model_json_schema()
        models = top["$defs"].values() if len(error["loc"]) > 1 else [top]
        known = [key for model in models for key in model.get("properties", ())]
        return f"{where}: {unknown_name('key', str(error['loc'][-1]), known)}"
    if error["type"] == "missing":
        return f"{where}: the key {error['loc'][-1]!r} is missing."
    keys = ".".join(step for step in steps if isinstance(step, str))
    return f"{where}: {keys}: {_cause(error)}" if keys else f"{where}: {_cause(error)}"


def _cause(error: ErrorDetails) -> str:
    kind, given = error["type"], error["input"]
    if kind in ("value_error", "assertion_error"):
        return str(error["ctx"]["error"]).rstrip(".") + "."
    shown = "nothing" if given is None else f"{reprlib.repr(given):.80}"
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
