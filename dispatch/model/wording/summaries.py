"""The summary of a result that brings none of its own."""

import json
from typing import Any

_SUMMARY_CHARS = 200


def summary_of(output: Any) -> str:
    """Text is its own summary, and an object may have one. Anything else is shown in brief."""
    if isinstance(output, dict) and isinstance(output.get("summary"), str):
        return str(output["summary"])
    if isinstance(output, str) or output is None:
        return output or ""
    brief = json.dumps(output, ensure_ascii=False)
    if len(brief) <= _SUMMARY_CHARS:
        return brief
    # The cut falls at a space, because half of a secret would not be recognised and scrubbed.
    return brief[:_SUMMARY_CHARS].rpartition(" ")[0] + " ..."
