"""What the process keeps count of, from pass to pass."""

from dataclasses import dataclass, field
from typing import Any

from workers.repair import harbor
from workers.repair.documents import Document
from workers.repair.process.limits import AutonomyLimits
from workers.repair.process.sources import ArtefactSources


@dataclass
class RepairProcess:
    """Without `limits` there is only one pass."""

    task_text: str
    process_id: str
    sources: ArtefactSources
    limits: AutonomyLimits | None = None
    # Whether to make a Harbor-shaped package for each pass.
    makes_packages: bool = False

    ledger: list[Document] = field(default_factory=list)
    # By the folder that each belongs in.
    packages: dict[str, harbor.Package] = field(default_factory=dict)
    # What models wrote, by slot.
    written: dict[str, Document] = field(default_factory=dict)
    run_directives: list[Document] = field(default_factory=list)
    # What identifies the tasks, the judge and the scale of those task runs that were evaluations.
    measured_by: Document = field(default_factory=dict)
    governance_actions: int = 0
    spent_usd: float = 0.0
    dearest_model_run_usd: float = 0.0

    def note(self, stage: str, status: str, *artifact_refs: str, **summary: Any) -> None:
        entry = {"stage": stage, "status": status, "summary": summary, "artifact_refs": list(artifact_refs)}
        self.ledger.append({"process_id": self.process_id, **entry})

    def spend(self, usd: float) -> None:
        self.spent_usd = round(self.spent_usd + usd, 9)

    def can_afford(self, estimate_usd: float = 0.0) -> bool:
        limit = self.limits.max_cost_usd if self.limits else None
        return limit is None or (self.spent_usd < limit and round(self.spent_usd + estimate_usd, 9) <= limit)
