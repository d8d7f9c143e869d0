"""YAML 1.2 as JSON values, without losing what was typed."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dispatch.files.limits import TOO_DEEP, TOO_MUCH
from dispatch.files.spelling import SpeltDict, SpeltList, spelt_float, spelt_int
from dispatch.files.text import likely_cause, refuse
from dispatch.model import bounds

_TAG = "tag:yaml.org,2002:"
# With a leading zero or an underscore, digits are a code such as 04109 or 2031_07, and stay text.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]*|0x[0-9a-fA-F]+|0o[0-7]+)")
_FLOAT = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def load(text: str, source: Path | str, is_data: bool) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _DataConstructor if is_data else _Constructor
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        refuse(source, f"is not valid YAML: {problem}{likely_cause(text)}", place)
    except _TooMuch:
        refuse(source, TOO_MUCH)
    except RecursionError:
        refuse(source, TOO_DEEP)


class _TooMuch(Exception):
    pass


class _Constructor(SafeConstructor):
    not_a_number: float | None = math.nan

    def construct_document(self, node: Any) -> Any:
        # Unlike other aliases, `<<` copies while the values are made, before `checked` can count.
        if _entries_after_merging(node) > bounds.DOCUMENT_VALUES:
            raise _TooMuch
        return super().construct_document(node)

    def flatten_mapping(self, node: Any) -> None:
        # JSON's keys are text, so `3.10:` is not to become "3.1".
        node.value = [(_as_key(key), value) for key, value in node.value]
        super().flatten_mapping(node)

    def integer(self, node: Any) -> Any:
        return spelt_int(node.value) if _INTEGER.fullmatch(node.value) else node.value

    def real(self, node: Any) -> Any:
        if node.value.lower() == ".nan":
            return self.not_a_number
        if node.value.lower().endswith(".inf"):
            return self.construct_yaml_float(node)
        # Digits that no float can hold, such as 71e4096, are most likely a hash, and stay text.
        is_number = _FLOAT.fullmatch(node.value) and math.isfinite(float(node.value))
        return spelt_float(node.value) if is_number else node.value

    def sequence(self, node: Any) -> Iterator[list[Any]]:
        spellings = _spellings(enumerate(node.value))
        values: Any = SpeltList() if spellings else []
        # The list is yielded while it is empty, because an alias inside it may refer to it.
        yield values
        values.extend(self.construct_sequence(node))
        if spellings:
            values.spellings = spellings

    def mapping(self, node: Any) -> Iterator[dict[str, Any]]:
        spellings = _spellings((key.value, value) for key, value in node.value if isinstance(key, ScalarNode))
        values: Any = SpeltDict() if spellings else {}
        yield values
        values.update(self.construct_mapping(node))
        if spellings:
            values.spellings = spellings


class _DataConstructor(_Constructor):
    not_a_number = None


def _entries_after_merging(root: Node) -> int:
    """How many entries all mappings will have together."""

    @cache
    def entries(node: Node) -> int:
        if isinstance(node, SequenceNode):
            return sum(map(entries, node.value))
        if isinstance(node, MappingNode):
            return sum(entries(value) if key.tag == f"{_TAG}merge" else 1 for key, value in node.value)
        return 0

    mappings = (node for node in _collections_in(root) if isinstance(node, MappingNode))
    # In the file's order, what a mapping merges has been counted already, however long the chain.
    return sum(map(entries, sorted(mappings, key=lambda node: node.start_mark.index)))


def _collections_in(root: Node) -> set[Node]:
    found: set[Node] = set()
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ScalarNode) or node in found:
            continue
        found.add(node)
        waiting.extend(chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value)
    return found


def _as_key(node: Any) -> Any:
    if not isinstance(node, ScalarNode) or node.tag in (f"{_TAG}str", f"{_TAG}merge"):
        return node
    return ScalarNode(f"{_TAG}str", node.value, node.start_mark, node.end_mark)


def _spellings(entries: Iterable[tuple[Any, Any]]) -> dict[Any, str]:
    """What was typed for each boolean or null that is not spelt as in JSON, by its key or index."""
    return {
        key: node.value
        for key, node in entries
        if node.tag in (f"{_TAG}bool", f"{_TAG}null") and node.value not in ("true", "false", "null")
    }


for _name, _construct in {
    "int": _Constructor.integer,
    "float": _Constructor.real,
    "seq": _Constructor.sequence,
    "map": _Constructor.mapping,
    # A date, `=` and `<<` are text.
    **dict.fromkeys(["timestamp", "value", "merge"], lambda _, node: node.value),
}.items():
    _Constructor.add_constructor(f"{_TAG}{_name}", _construct)
