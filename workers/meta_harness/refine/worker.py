"""The `refine` worker: the parent of a refinement's proposals and trials, and the gate of its promotion."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from dispatch import (
    Card,
    CodeRef,
    Config,
    Context,
    DispatchError,
    NodeCheck,
    NodePath,
    Outcome,
    Preflight,
    Signal,
    Worker,
)
from workers.evaluation.config import load_config
from workers.evaluation.suite import Suite, define_suite
from workers.evaluation.tasks.checks import check_tasks
from workers.meta_harness.refine import forecast, roles
from workers.meta_harness.refine.exports import export, is_export
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.loop import Loop
from workers.meta_harness.refine.plan import Plan, Tasks, make_plan
from workers.meta_harness.refine.settings import MOST_CANDIDATES, read_section


class RefineConfig(Config):
    # An eval config with a `refine` section. It is read at submit, and so need not travel.
    config: NodePath
    overrides: list[str] = []
    max_rounds: int | None = Field(None, ge=1, le=1000)
    candidates: int | None = Field(None, ge=1, le=MOST_CANDIDATES)


class PreparedRefinement(BaseModel):
    suite: Suite
    plan: Plan
    check: CodeRef | None = None


class RefineWorker(Worker[RefineConfig]):
    config_type = RefineConfig
    prepared_type = PreparedRefinement
    prepared: PreparedRefinement
    queue = "meta-harness"
    coordinates = True

    def preflight(self, check: Preflight) -> None:
        own = self.config
        limits = [
            f"refine.{key}={value}" for key in ("max_rounds", "candidates") if (value := getattr(own, key))
        ]
        config = load_config(own.config, [*own.overrides, *limits])
        # As the agent's role will have them, for the variants' models and the proposer's.
        config.backends = {**check.map_section("backends"), **config.backends}
        section = read_section(config)
        suite, tasks = define_suite(check, str(self.role.name), config, self.environment)
        plan = make_plan(config, section, tasks, str(self.role.name))
        self.prepared = PreparedRefinement(suite=suite, plan=plan)
        chosen = Tasks.of(plan, tasks)
        rows = [*chosen.search, *chosen.held_out]
        check_tasks(check, suite, config, rows)
        for path in filter(None, [plan.adapter, plan.task_info, *(each.adapter for each in plan.variants)]):
            check.ship(path)
        roles.price_agent(check, suite.acting_role, config, plan)
        roles.add_proposer(check, plan.proposer_role, config, section)
        roles.check_variants(check, config, plan, rows, self.environment)
        if section.check:
            self.prepared.check = roles.code_reference(config, section.check, "refine.check")
            source = self.prepared.check.rpartition(":")[0]
            check.ship(source if source.endswith(".py") else config.base, code=True)

    def preflight_node(self, check: NodeCheck) -> None:
        if self.prepared.check:
            try:
                check.run("workers.meta_harness.refine.proposers.request:check_function", self.prepared.check)
            except DispatchError as error:
                check.problem(f"{Path(self.prepared.check).name} cannot be used: {error}")

    def plan(self, card: Context) -> Any:
        plan, _, tasks = self._plan_suite_and_tasks
        return {"forecast": forecast.forecast(plan, tasks, Journal(card).shared).model_dump()}

    def submit(self, card: Context) -> Outcome:
        if is_export(card):
            return export(card)
        return Loop(card, *self._plan_suite_and_tasks, self.prepared.check).advance()

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        if signal.kind == "needs_changes":
            yield "a finalist is approved or rejected as it is: a changed one would need fresh held-out tasks"

    @cached_property
    def _plan_suite_and_tasks(self) -> tuple[Plan, Suite, Tasks]:
        plan, suite = self.prepared.plan, self.prepared.suite
        return plan, suite, Tasks.of(plan, suite.load_tasks())
