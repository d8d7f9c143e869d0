"""A `report` stage: gathers the run's stages into one Markdown file."""

import json
import re
from typing import Any

from dispatch import Completed, Config, Context, Outcome, Result, Worker
from workers.base.answers import EVIDENCE_SCHEMA

_SHOWN_OUTPUT_CHARS = 1500
_MARKUP = re.compile(r"[\\`*\[\]<>|~&]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]", re.MULTILINE)


class ReportWorker(Worker[Config]):
    coordinates = True

    def plan(self, card: Context) -> Any:
        return {"writes": card.stage["path"]}

    def submit(self, card: Context) -> Outcome:
        stages = [stage for stage in card.results() if (stage.replaced_by or stage.path) != card.path]
        parts = [f"# Report of {card.run_id}", _escaped(card.goal), _overview(stages), *map(_section, stages)]
        file = card.run_folder / card.stage["path"]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n\n".join(filter(None, parts)) + "\n", "utf-8", "replace")
        card.attach(card.stage["path"], file)
        return Completed(f"Wrote {file}", {"path": card.stage["path"], "file": str(file)})


def _overview(stages: list[Result]) -> str:
    rows = [
        f"| {_escaped(stage.path)} | {_escaped(stage.role or '')} | {stage.state} | {stage.attempt} |"
        for stage in stages
    ]
    return "\n".join(["| Stage | Role | State | Attempts |", "|---|---|---|---|", *rows])


def _section(stage: Result) -> str:
    parts = [f"## {_escaped(stage.path)}", _escaped(stage.summary)]
    if stage.source in ("synthesized", "fixture"):
        parts.append(f"*Mock result ({stage.source}).*")
    if stage.synthesized_from and stage.source != "synthesized":
        parts.append(f"*Comes after the synthesized result of {_escaped(stage.synthesized_from)}.*")
    if stage.replaced_by:
        parts.append(f"*Revised: this is {_escaped(stage.replaced_by)}.*")
    if stage.error:
        parts.append(_escaped(f"{stage.error['code']}: {stage.error['message']}"))
    if isinstance(stage.output, dict) and stage.output.get("schema_version") == EVIDENCE_SCHEMA:
        parts += _evidence(stage.output)
    elif stage.output not in (None, stage.summary):
        parts.append(_block(stage.output))
    if stage.artifacts:
        parts.append("Artifacts: " + _escaped(", ".join(stage.artifacts)))
    return "\n\n".join(filter(None, parts))


def _evidence(evidence: dict[str, Any]) -> list[str]:
    fields = evidence.get("fields")
    findings = fields.get("findings") if isinstance(fields, dict) else None
    parts = []
    if isinstance(findings, list):
        parts.append("\n".join(f"- {_escaped(_finding(each))}" for each in findings))
    if verified := evidence.get("verification_evidence"):
        parts.append(f"Verification: {_escaped(str(verified))}")
    return parts


def _finding(finding: Any) -> str:
    if not isinstance(finding, dict):
        return str(finding)
    return f"{finding.get('claim')} ({finding.get('evidence')} Source: {finding.get('source')})"


def _block(output: Any) -> str:
    text = json.dumps(output, indent=2, ensure_ascii=False)
    cut = "\n... (see `dispatch show` for the rest)" if len(text) > _SHOWN_OUTPUT_CHARS else ""
    # An indented block cannot be closed by anything in it.
    return "\n".join(f"    {line}" for line in (text[:_SHOWN_OUTPUT_CHARS] + cut).split("\n"))


def _escaped(text: str) -> str:
    """Escape Markdown, so that a model's text cannot become a link, an image or HTML."""
    return _MARKUP.sub(lambda found: "\\" + found[0], text)
