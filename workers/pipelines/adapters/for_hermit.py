"""Completes a run's own copy of an adapter, for an agent that opens it with hermit's Session."""

import json
import shutil
import sys
from pathlib import Path

from dispatch.files import read_document
from workers.pipelines.adapters.manifest import CONTEXT_FILE, MANIFEST_FILE, Adapter, read_adapter


def completed_for_hermit(copy: Path) -> Path:
    """hermit wants a folder with ADAPTER.md and a whole manifest. We let all but one prompt file be left out."""
    adapter = read_adapter(copy)
    if copy.is_file() or adapter.context_file.name != CONTEXT_FILE:
        # An agent that does not use hermit may read its one prompt file by itself, and must not find two.
        uses_hermit = "hermit.adapter" in sys.modules or "hermit.agents" in sys.modules
        if not uses_hermit:
            return copy
        if copy.is_file():
            copy = copy.with_name(f"{copy.name}.adapter")
            copy.mkdir()
        shutil.copyfile(adapter.context_file, copy / CONTEXT_FILE)
    _complete_manifest(copy / MANIFEST_FILE, adapter)
    return copy


def _complete_manifest(file: Path, adapter: Adapter) -> None:
    written = read_document(file) if file.is_file() else {}
    has_all_sections = written.get("structure") and written.get("exports")
    # YAML reads a version such as 1.0 as a number, which hermit does not take.
    if has_all_sections and isinstance(written["template"]["version"], str):
        return
    sections = {
        "template": adapter.template.model_dump(exclude_none=True),
        "exports": adapter.exports.model_dump(exclude_none=True),
        "structure": written.get("structure") or {"learnable": [CONTEXT_FILE]},
    }
    file.unlink(missing_ok=True)
    # JSON is YAML too.
    file.write_text(json.dumps(written | sections, indent=2), encoding="utf-8")
