"""The report's folder: report.md, its chart, and the same facts as JSON."""

from pathlib import Path

from dispatch.rendering import markdown_report
from dispatch.views import Figure
from workers.meta_harness.refine.state import Refinement
from workers.meta_harness.refine.view import blocks

_CHART = "score-by-round.svg"


def write_report(refinement: Refinement, folder: Path) -> list[Path]:
    shown = list(blocks(refinement))
    files = {"refinement.json": refinement.model_dump_json(indent=2) + "\n"}
    for block in shown:
        if isinstance(block, Figure):
            files[_CHART] = block.svg
    files["report.md"] = markdown_report(f"Refinement {refinement.run_id}", shown, lambda _: _CHART)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", "replace")
    return [folder / name for name in files]
