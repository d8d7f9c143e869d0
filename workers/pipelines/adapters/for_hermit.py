"""Completes a run's own copy of an adapter, for an agent that opens it with hermit's Session."""

import json
import shutil
import sys
from pathlib import Path

from dispatch.files import read_document
from workers.pipelines.adapters.manifest import CONTEXT_FILE, read_adapter

_MANIFEST = "adapter.yaml"


def completed_for_hermit(copy: Path) -> Path:
    """hermit wants a folder with ADAPTER.md and a whole manifest. We let all but one prompt file be left out."""
    adapter = read_adapter(copy)
    if adapter.context_file.name != CONTEXT_FILE or copy.is_file():
        # An agent that reads its one prompt file by itself must not find two.
        if not {"hermit.adapter", "hermit.agents"} & sys.modules.keys():
            return copy
        if copy.is_file():
            copy = copy.with_name(f"{copy.name}.adapter")
            copy.mkdir()
        shutil.copyfile(adapter.context_file, copy / CONTEXT_FILE)
    file = copy / _MANIFEST
    written = read_document(file) if file.is_file() else {}
    exports = adapter.exports.model_dump(exclude_none=True)
    if (
        written.get("structure")
        and written.get("exports")
        and isinstance(written["template"]["version"], str)
    ):
        return copy
    whole = {
        "template": adapter.template.model_dump(exclude_none=True),
        "exports": exports,
        "structure": written.get("structure") or {"learnable": [CONTEXT_FILE]},
    }
    file.unlink(missing_ok=True)
    # JSON is YAML too.
    file.write_text(json.dumps(written | whole, indent=2), encoding="utf-8")
    return copy
