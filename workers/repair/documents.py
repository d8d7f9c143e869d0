"""Helpers that read the process's JSON documents."""

import json
import re
import unicodedata
from typing import Any

from dispatch import digest

Document = dict[str, Any]

# Not None: a null value exists.
MISSING: Any = object()


def at(document: Any, path: str) -> Any:
    """The value at a path of dot-separated keys, or MISSING."""
    for key in path.split("."):
        if not isinstance(document, dict) or key not in document:
            return MISSING
        document = document[key]
    return document


def is_set(document: Any, path: str) -> bool:
    value = at(document, path)
    return value is not MISSING and bool(value)


def section(document: Any, path: str) -> Document:
    """The object at a path, or an empty one."""
    value = at(document, path)
    return value if isinstance(value, dict) else {}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def evidence_of(run: Document) -> Document:
    return section(run, "evidence") if "evidence" in run else run


def with_review(run: Document, review: Document) -> Document:
    reviewed = evidence_of(run) | {"agentic_review": review}
    return run | {"evidence": reviewed} if "evidence" in run else reviewed


def cost_of(run: Document) -> float:
    """What a task run or a model run says that it cost."""
    stated = (at(run, path) for path in ("cost", "cost.estimated_cost_usd", "cost_usd"))
    return float(next(filter(is_number, stated), 0))


def slug(text: object) -> str:
    # Text in another script has no slug, and two such texts must not share an id.
    composed = unicodedata.normalize("NFC", str(text))
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", composed).strip("-").lower() or digest(composed)[:12]


def process_id_for(*parts: object) -> str:
    return ".".join(["process", *(slug(part) for part in parts if part)])


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
