"""Passes of the process, one after another, until one waits or a limit is reached."""

from difflib import unified_diff

from dispatch import digest
from workers.repair.documents import Document, as_json, section
from workers.repair.process.limits import AutonomyLimits, LimitReached
from workers.repair.process.passes import Pass
from workers.repair.process.sources import Wait
from workers.repair.process.state import RepairProcess
from workers.repair.rules import requests
from workers.repair.rules.scoring import RunInWorld, gain, merit, score


class AutonomousLoop:
    """After `run`, `last` is the pass at which it stopped."""

    def __init__(
        self, process: RepairProcess, limits: AutonomyLimits, brief: Document | None, world: Document | None
    ) -> None:
        self.last = Pass(process)
        self._process = process
        self._limits = limits
        self._brief = brief
        self._world = world
        self._selected_world = world
        self._records: list[Document] = []
        # Scores are reported with their penalties, but compared without.
        self._merits: list[float] = []
        self._best: tuple[RunInWorld, Document] | None = None
        self._regenerations = 0

    def run(self) -> Document:
        stop = None
        while stop is None:
            self.last = Pass(self._process, len(self._records) + 1)
            try:
                stop = self._iterate() or self._prepare_next()
            except LimitReached as limit:
                stop = limit.status
        return self._conclusion(stop)

    def _iterate(self) -> str | None:
        """Run a pass and score it. Returns the reason to stop there, if there is one."""
        current, stop = self.last, None
        try:
            current.run(self._brief, self._world)
        except LimitReached as limit:
            stop = limit.status
        result = current.result
        self._brief, self._world = result.get("problem_space_brief"), result.get("world", self._world)
        if current.wait:
            stop = current.wait.state
        elif not stop and result["status"].startswith("awaiting_"):
            stop = result["status"]
        is_best = self._record(stop or "complete")
        return stop or self._reason_to_give_up(is_best)

    def _record(self, status: str) -> bool:
        """Returns whether this iteration is now the best."""
        result = self.last.result
        record = {
            "iteration": self.last.number,
            "status": status,
            "runtime_status": result["status"],
            "score": None,
            "resolution_steps": self.last.resolved,
            "world_id": (self._world or {}).get("world_id"),
        }
        is_best = False
        if "task_run" in result:
            entry = RunInWorld(result["world"], result["task_run"])
            decision = section(result, "governance.decision")
            record["score"] = score(entry.world, entry.run, status=result["status"], decision=decision)
            self._merits.append(merit(entry.world, entry.run))
            is_best = self._best is None or gain(self._best[0], entry) > self._margin
            if is_best:
                self._best, self._selected_world = (entry, record), entry.world
        self._records.append(record)
        self._process.note(
            "autonomy_iteration",
            status,
            iteration=self.last.number,
            runtime_status=result["status"],
            score=section(record, "score").get("value"),
        )
        return is_best

    @property
    def _margin(self) -> float:
        return self._limits.improvement_threshold if self._limits.selection_strategy == "hill_climb" else 0

    def _reason_to_give_up(self, is_best: bool) -> str | None:
        limits = self._limits
        recent = self._merits[-limits.stagnation_window :]
        is_flat = round(max(recent) - min(recent), 6) <= limits.improvement_threshold
        if limits.max_cost_usd is not None and self._process.spent_usd > limits.max_cost_usd:
            return "max_cost"
        if limits.selection_strategy == "hill_climb" and self._regenerations and not is_best:
            return "no_improvement"
        if len(self._merits) > limits.stagnation_window and is_flat:
            return "converged"
        return None

    def _prepare_next(self) -> str | None:
        """Act on the decision. Returns the reason why no iteration follows, if there is one."""
        process, outcome = self._process, self.last.result["governance"]
        if outcome["status"] == "accepted_for_run":
            process.run_directives.append(outcome["run_directive"])
        elif outcome["status"] != "accepted_for_world_generation":
            return str(outcome["status"])
        elif self._regenerations >= self._limits.max_world_regenerations:
            return "max_world_regenerations"
        # A card must not wait or pay for a world that would never be run.
        elif not (process.sources.is_on_board and self._reason_not_to_begin()):
            if (world := self._next_world(outcome["world_generation_request"]["request"])) is None:
                return self.last.wait.state if self.last.wait else None
            self._world = world
            self._regenerations += 1
        return self._reason_not_to_begin()

    def _reason_not_to_begin(self) -> str | None:
        if self.last.number >= self._limits.max_iterations:
            return "max_iterations"
        return "max_cost" if self._process.spent_usd and not self._process.can_afford() else None

    def _next_world(self, request: Document) -> Document | None:
        current, sources = self.last, self._process.sources
        # A model's world is more than the proposal that was approved, so a person must see it too.
        # Only the board has one to ask.
        if sources.is_on_board and (draft := current.ask("world", request, "next_world")):
            if (ruling := current.ruling_on(self._referral_of(draft))) is None:
                return None
            if ruling.kind == "approve":
                return draft
        for world in (sources.queued("world"), sources.handed_in.get(current.slot("next_world"))):
            if world is not None:
                return world
        current.wait = Wait(
            "awaiting_world_generation",
            current.needs("the world with the approved change"),
            requests.in_short(request),
            slots={"world": current.slot("next_world")},
        )
        return None

    def _referral_of(self, draft: Document) -> Wait:
        before, after = (as_json(world).split("\n") for world in (self._world, draft))
        return Wait(
            "awaiting_human_governance",
            f"the world {draft['world_id']}, which a model wrote",
            {"diff": list(unified_diff(before, after, "present", "proposed", lineterm=""))},
            subject=digest([self.last.number, self._world, draft]),
        )

    def _conclusion(self, status: str) -> Document:
        process, best = self._process, self._best[1] if self._best else {}
        counts = {
            "iterations_completed": len(self._records),
            "world_regenerations": self._regenerations,
            "governance_actions": process.governance_actions,
        }
        process.note("autonomy_stop", status, stop_reason=status, **counts)
        asked = self.last.wait.details if self.last.wait else {}
        selected = self._selected_world or self._world
        return {
            "process_id": process.process_id,
            "status": status,
            "stop_reason": status,
            "config": self._limits.model_dump(),
            **counts,
            "iteration_records": self._records,
            "score_history": [record["score"]["value"] for record in self._records if record["score"]],
            "best_score": section(best, "score").get("value"),
            "best_iteration": best.get("iteration"),
            "selected_world_id": (selected or {}).get("world_id"),
            "selected_world": selected,
            "run_directives": process.run_directives,
            "run_directive_count": len(process.run_directives),
            "total_cost_usd": round(process.spent_usd, 6),
            "last_result": self.last.result,
            **{key: value for key, value in asked.items() if key.startswith("pending_")},
        }
