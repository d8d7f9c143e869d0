"""Calls a user's Python function in a runner."""

from pathlib import Path
from typing import Any

from dispatch import (
    CodeRef,
    Completed,
    Config,
    Context,
    NodeCheck,
    Outcome,
    RunnerFunction,
    Worker,
    summary_of,
)
from workers.base.signatures import function_problem

# It takes the function's reference.
_CALL_FUNCTION = RunnerFunction[str, Any]("workers.basic.in_runner:call_function")


class FunctionConfig(Config):
    function: CodeRef


class FunctionWorker(Worker[FunctionConfig]):
    config_type = FunctionConfig
    preload = ("workers.basic.in_runner",)

    def preflight_node(self, check: NodeCheck) -> None:
        if problem := function_problem(check, self.config.function, "card"):
            check.problem(f"{self._name} cannot be used: {problem}")

    def plan(self, card: Context) -> Any:
        return {
            "function": self._name,
            "instruction": card.instruction,
            "params": card.params,
            "inputs": card.inputs,
            "item": card.item,
        }

    def submit(self, card: Context) -> Outcome:
        output = _CALL_FUNCTION(card, self.config.function)
        card.attach_checkouts()
        return Completed(summary_of(output), output)

    @property
    def _name(self) -> str:
        return Path(self.config.function).name
