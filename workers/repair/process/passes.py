"""One pass of the process, from the task to a decision. It reads and writes nothing itself."""

from itertools import count

from dispatch import digest
from workers.repair import harbor
from workers.repair.documents import Document, cost_of, evidence_of, with_review
from workers.repair.models.calls import answer_in, errors_in
from workers.repair.names import OPERATIONS, Stage
from workers.repair.process.limits import LimitReached
from workers.repair.process.sources import Wait
from workers.repair.process.state import RepairProcess
from workers.repair.rules import governance, requests
from workers.repair.rules.evaluations import measured_by
from workers.repair.rules.logic import evaluate_logic
from workers.repair.rules.plans import orchestrate
from workers.repair.rules.scoring import merit

_MODEL_RUN_KEYS = {
    "intake": "intake_model_run",
    "world": "world_generation_model_run",
    "review": "review_model_run",
    "operation": "operation_model_run",
}


class Pass:
    """After `run`, `result` is as far as it got, and `wait` says what it lacks."""

    def __init__(self, process: RepairProcess, number: int = 1) -> None:
        self.process = process
        self.number = number
        self.result: Document = {"process_id": process.process_id}
        self.wait: Wait | None = None
        # The waits that were answered.
        self.resolved: list[Document] = []
        self._sources = process.sources
        self._note = process.note
        self._model_errors: list[str] = []

    def run(self, brief: Document | None = None, world: Document | None = None) -> "Pass":
        brief = self._brief(brief)
        if brief is None:
            return self
        world = self._world(brief, world)
        if world is None or not self._task_run(world):
            return self
        review = self._plan(brief, world)
        if review is not None:
            self._decide(brief, world, review)
        return self

    # Stages

    def _brief(self, brief: Document | None) -> Document | None:
        request = requests.for_brief(self.process.task_text, self.process.process_id)
        self.result |= {"status": request["status"], "intake_request": request}
        self._note("problem_space_intake", request["status"])
        if brief is None and (brief := self._obtain("brief", "intake", request)) is None:
            self._wait_for("brief", "a brief", requests.in_short(request))
            return None
        self.result["problem_space_brief"] = brief
        self._note("problem_space_brief", "complete", brief_id=brief.get("brief_id"))
        return brief

    def _world(self, brief: Document, world: Document | None) -> Document | None:
        asking = requests.for_world(brief, world, None, self.process.process_id)
        self.result |= {"status": asking["status"], "world_generation_request": asking}
        self._note("world_generation_request", asking["status"])
        request = asking["request"]
        if world is None and (world := self._obtain("world", "world", request)) is None:
            self._wait_for("world", "a world", requests.in_short(request))
            return None
        self.result["world"] = world
        self._note("world", "complete", world_id=world.get("world_id"))
        if self.process.makes_packages:
            folder = f"iteration-{self.number}/harbor_task" if self.process.limits else "harbor_task"
            made = self.process.packages[folder] = harbor.package(
                brief, [world], task_id=self.process.process_id
            )
            self._note("harbor_task_package", made.status, folder)
        return world

    def _task_run(self, world: Document) -> bool:
        self.result["status"] = "awaiting_task_run"
        if (run := self._obtain("task_run")) is None:
            limits = self.process.limits
            asked: Document = {"world": world, "run_directives": self.process.run_directives}
            if limits:
                asked["batch_size"] = limits.batch_size
            what = f"a run of {world.get('world_id') or 'the world'}"
            self._wait_for(
                "task_run", what, asked, is_ranked=limits is not None, measured_by=self.process.measured_by
            )
            return False
        self.process.spend(cost_of(run))
        self.process.measured_by |= measured_by(run)
        self.result |= {"status": "awaiting_operation_plan", "task_run": run}
        self._note("task_run", "complete", run_id=run.get("run_id"))
        is_unreviewed = not evidence_of(run).get("agentic_review")
        if is_unreviewed and (review := self.ask("review", requests.for_review(world, run), "review")):
            run = with_review(run, review)
        logic = evaluate_logic(world, run)
        self.result |= {"task_run": run, "logic_evaluation": logic}
        self._note("logic_evaluation", logic["overall_status"])
        return True

    def _plan(self, brief: Document, world: Document) -> Document | None:
        request = requests.for_plan(brief, [world], OPERATIONS)
        plan = self._obtain("operation_plan", "operation", request)
        ran = self.result["operation_run"] = orchestrate(brief, [world], plan)
        if model_run := self.result.pop(_MODEL_RUN_KEYS["operation"], None):
            ran["model_run"] = model_run
        self._note("operation_orchestration", ran["status"])
        if plan is None:
            asked = requests.in_short(request)
            self._wait_for("operation_plan", "a plan of operations", asked, world_id=world.get("world_id"))
            return None
        review = governance.review_packet(self.process.process_id, brief, world, ran["execution"])
        self.result |= {"status": review["status"], "operation_plan": plan, "governance_review": review}
        self._note("governance_review", review["status"], candidate_count=len(review["candidates"]))
        return review

    def _decide(self, brief: Document, world: Document, review: Document) -> None:
        limits = self.process.limits
        if limits and self.process.governance_actions >= limits.max_governance_actions:
            raise LimitReached("max_governance_actions")
        if (case := self._case_to_apply(review)) is None:
            return
        proposal, decision, ruling = case
        outcome = governance.govern(
            brief,
            world,
            proposal,
            decision,
            approval=ruling,
            review=review,
            process_id=self.process.process_id,
        )
        self.process.governance_actions += 1
        self.result |= {"status": outcome["status"], "governance": outcome}
        self._note(
            "governance_application",
            outcome["status"],
            **{key: decision.get(key) for key in ("decision_id", "decided_by", "scope")},
            **{key: outcome[key] for key in ("proposal_digest", "approval")},
        )

    # Governance

    def _case_to_apply(self, review: Document) -> tuple[Document, Document, governance.Ruling | None] | None:
        """The next proposal and decision, once any person who has to has spoken."""
        limits, feedback = self.process.limits, ""
        for attempt in count(1):
            if (pair := self._proposal_and_decision(review, attempt, feedback)) is None:
                break
            proposal, decision = pair
            is_blocked = decision.get("status") == "accepted" and governance.obstacles(proposal, review)
            manual_scopes = limits.require_human_for if limits else ()
            if is_blocked or not governance.needs_person(proposal, decision, manual_scopes):
                return proposal, decision, None
            referral = self._referral(proposal, decision, attempt)
            if self._sources.is_on_board:
                ruling = self.ruling_on(referral)
                if ruling and ruling.kind == "needs_changes":
                    feedback = ruling.note or "asked for changes"
                    continue
                return (proposal, governance.as_ruled(proposal, decision, ruling), ruling) if ruling else None
            if (claim := governance.claimed_ruling(decision)) or not limits:
                return proposal, decision, claim
            self.wait = referral
            break
        return None

    def _proposal_and_decision(
        self, review: Document, attempt: int, feedback: str
    ) -> tuple[Document, Document] | None:
        kinds = {"governance_proposal": "a proposal", "governance_decision": "a decision"}
        found = {kind: self._obtain(kind, attempt=attempt) for kind in kinds}
        proposal, decision = found.values()
        if proposal is not None and decision is not None:
            return proposal, decision
        missing = [kind for kind in kinds if found[kind] is None]
        context = {key: review[key] for key in ("candidates", "plan_errors")}
        self.wait = Wait(
            review["status"],
            f"needs {' and '.join(kinds[kind] for kind in missing)}"
            + (feedback and f" (sent back: {feedback})"),
            context | found,
            slots={kind: self.slot(kind, attempt) for kind in missing},
            context=context | found,
        )
        return None

    def _referral(self, proposal: Document, decision: Document, attempt: int) -> Wait:
        world, run = self.result["world"], self.result["task_run"]
        scope = governance.scope_at_stake(proposal, decision)
        is_deferred = decision.get("status") == "needs_human_review" and not self.process.limits
        return Wait(
            "awaiting_human_review" if is_deferred else "awaiting_human_governance",
            f"a {scope} change to {world.get('world_id') or 'the world'}",
            {
                "scope": scope,
                "world_id": world.get("world_id"),
                "requested_changes": governance.requested_changes(proposal),
                "run_id": run.get("run_id"),
                "logic_status": self.result["logic_evaluation"]["overall_status"],
                "score": merit(world, run),
                "pending_proposal": proposal,
                "pending_decision": decision,
            },
            subject=digest(
                [self.number, attempt, world, run, self.result["operation_plan"], proposal, decision]
            ),
        )

    def ruling_on(self, referral: Wait) -> governance.Ruling | None:
        """What a person said on the board. Until one has, the pass waits."""
        ruling = (self._sources.rulings or {}).get(str(referral.subject))
        if ruling is None:
            self.wait = referral
        else:
            self._note("human_review", ruling.kind, by=ruling.by, note=ruling.note, subject=ruling.subject)
        return ruling

    # Getting artefacts

    def slot(self, kind: str, attempt: int = 1) -> str:
        return f"{self.number}-{attempt}-{kind}"

    def _obtain(
        self, kind: str, stage: Stage | None = None, request: Document | None = None, attempt: int = 1
    ) -> Document | None:
        found = self._sources.queued(kind)
        if found is None and stage and request:
            found = self.ask(stage, request, kind, attempt)
        if found is None:
            found = self._sources.handed_in.get(self.slot(kind, attempt))
        if found is not None:
            self.resolved.append({"status": self.result["status"], "resolution": kind})
        return found

    def ask(self, stage: Stage, request: Document, kind: str, attempt: int = 1) -> Document | None:
        """The answer of the stage's models, if it has any and one gave a valid answer."""
        if not (endpoints := self._sources.models.get(stage)):
            return None
        process, slot = self.process, self.slot(kind, attempt)
        is_paid = not all(endpoint.config.is_free for endpoint in endpoints)
        if is_paid and not process.can_afford(process.dearest_model_run_usd):
            raise LimitReached("max_cost")
        model_run = self.result[_MODEL_RUN_KEYS[stage]] = self._sources.ask(stage, request, endpoints, slot)
        process.spend(cost_of(model_run))
        process.dearest_model_run_usd = max(process.dearest_model_run_usd, cost_of(model_run))
        answer = answer_in(model_run, stage)
        self._model_errors = [] if answer else errors_in(model_run)
        if answer is None:
            self._note(_MODEL_RUN_KEYS[stage], "error", errors=self._model_errors)
        else:
            process.written[slot] = answer
        return answer

    def needs(self, what: str) -> str:
        """A wait's message, with the reason if a model should have written the thing."""
        return f"needs {what}" + (f" ({'; '.join(self._model_errors)})" if self._model_errors else "")

    def _wait_for(self, kind: str, what: str, details: Document, **context: object) -> None:
        slots = {kind: self.slot(kind)}
        self.wait = Wait(self.result["status"], self.needs(what), details, slots, context=context)
