"""The `refine` worker: the parent of a refinement's proposals and trials, and the gate of its promotion."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from dispatch import Card, CodeRef, Config, Context, NodeCheck, NodePath, Outcome, Preflight, Signal, Worker
from workers.evaluation.config.loader import load_config
from workers.evaluation.preflight.setup import define_suite
from workers.evaluation.preflight.task_checks import check_tasks
from workers.evaluation.suite import Suite
from workers.meta_harness.refine.candidates.exports import export, is_export
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.phases.loop import RefinementLoop
from workers.meta_harness.refine.planning import roles
from workers.meta_harness.refine.planning.checks import check_plan
from workers.meta_harness.refine.planning.forecast import forecast
from workers.meta_harness.refine.planning.plan import RefinementPlan, RefinementTasks, make_plan
from workers.meta_harness.refine.planning.settings import MOST_CANDIDATES, limit_overrides, read_section
from workers.meta_harness.refine.proposers.calls import check_function
from workers.meta_harness.single_setup import unused_judges


class RefineConfig(Config):
    # An eval config with a `refine` section. It is read at submit, and so need not travel.
    config: NodePath
    overrides: list[str] = []
    max_rounds: int | None = Field(None, ge=1, le=1000)
    candidates: int | None = Field(None, ge=1, le=MOST_CANDIDATES)


class PreparedRefinement(BaseModel):
    suite: Suite
    plan: RefinementPlan
    # The user's own check of a proposal.
    check: CodeRef | None = None


class RefineWorker(Worker[RefineConfig]):
    config_type = RefineConfig
    prepared_type = PreparedRefinement
    prepared: PreparedRefinement
    queue = "meta-harness"
    coordinates = True

    def preflight(self, check: Preflight) -> None:
        limits = limit_overrides(self.config.max_rounds, self.config.candidates)
        config = load_config(self.config.config, [*self.config.overrides, *limits])
        # The variants' models and the proposer's get the same backends as the agent's role will have.
        config.backends = {**check.map_section("backends"), **config.backends}
        section = read_section(config)
        roles.sandbox_proposed_code(check, f"{self.role.name}.act", config, section)
        suite, tasks = define_suite(check, str(self.role.name), config, self.environment)
        plan = make_plan(config, section, tasks, str(self.role.name))
        check_plan(config, section, tasks, plan)
        plan.own_prompt = roles.agents_prompt(check, suite.acting_role, config, plan)
        for warning in filter(None, [*tasks.warnings, unused_judges(config, "a refinement")]):
            check.warn(warning)
        self.prepared = PreparedRefinement(suite=suite, plan=plan)
        chosen = RefinementTasks.of(plan, tasks)
        rows = [*chosen.search, *chosen.held_out]
        check_tasks(check, suite, config, rows)
        for path in filter(None, [plan.adapter, plan.task_info, *(each.adapter for each in plan.variants)]):
            check.ship(path)
        roles.price_agent(check, suite.acting_role, config, plan, self.environment)
        roles.add_proposer(check, plan.proposer_role, config, section, suite.judge_sources, self.environment)
        roles.check_variants(check, config, plan, list(map(suite.shown, rows)), self.environment)
        if section.check:
            self.prepared.check = roles.code_reference(config, section.check, "refine.check")
            source = self.prepared.check.rpartition(":")[0]
            check.ship(source if source.endswith(".py") else config.base, code=True)

    def preflight_node(self, check: NodeCheck) -> None:
        if self.prepared.check:
            check_function(check, self.prepared.check, "adapter's folder")

    def plan(self, card: Context) -> Any:
        return {"forecast": forecast(self.prepared.plan, self._tasks, Journal(card).scan_shared).model_dump()}

    def submit(self, card: Context) -> Outcome:
        if is_export(card):
            return export(card)
        prepared = self.prepared
        return RefinementLoop(card, prepared.plan, prepared.suite, self._tasks, prepared.check).advance()

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        if signal.kind == "needs_changes":
            yield "a finalist is approved or rejected as it is: a changed one would need fresh held-out tasks"

    @cached_property
    def _tasks(self) -> RefinementTasks:
        return RefinementTasks.of(self.prepared.plan, self.prepared.suite.load_tasks())
