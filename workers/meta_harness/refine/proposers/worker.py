"""The `proposer` worker: a function or a model, in a role whose snapshot holds no tasks."""

from typing import Any

from dispatch import (
    CodeRef,
    Completed,
    Config,
    Context,
    Failed,
    NodeCheck,
    NodePath,
    Outcome,
    Preflight,
    SandboxNeeds,
    Worker,
)
from workers.llm import ModelConfig, model_problems, set_up_model
from workers.llm.resolution import CLI_LOGINS
from workers.meta_harness.refine.proposers import calls
from workers.pipelines.agents.clis.as_model import CliModel

_UNFINISHED = {
    "max_tokens": "the model's reply was cut off, so its files may be incomplete. Raise its max_tokens.",
    "refusal": "the model refused to answer",
}


class ProposerConfig(Config):
    function: CodeRef | None = None
    model: Any = None
    backends: dict[str, Any] = {}
    # Where a function that is named by its module is looked for.
    base: NodePath | None = None


class ProposerWorker(Worker[ProposerConfig]):
    config_type = ProposerConfig
    queue = "meta-harness"

    @property
    def sandboxed_by_default(self) -> bool:
        model = self.config.model
        return isinstance(model, dict) and model.get("provider") in CLI_LOGINS

    def sandbox_needs(self) -> SandboxNeeds:
        if not self.sandboxed_by_default:
            return SandboxNeeds()
        return CliModel(ModelConfig.model_validate(self.config.model)).sandbox_needs(self.environment)

    def preflight(self, check: Preflight) -> None:
        model = self.config.model
        if (model is None) == (self.config.function is None):
            check.problem("needs either a function or a model")
        module = (self.config.function or "").rpartition(":")[0]
        base = self.config.base
        # A module of the user's own must travel with the role. An installed one is on the nodes already.
        if base and module and not module.endswith(".py"):
            package = base / module.partition(".")[0]
            if package.is_dir() or package.with_suffix(".py").is_file():
                check.ship(base, code=True)
        if model:
            resolved = set_up_model(self, check, model, self.config.backends)
            self.config.model = resolved.model_dump(mode="json", exclude_unset=True)
            self.paid = not resolved.is_free

    def preflight_node(self, check: NodeCheck) -> None:
        if self.config.model:
            for problem in model_problems(ModelConfig.model_validate(self.config.model), self.environment):
                check.problem(problem)
            return
        calls.check_function(check, str(self.config.function), "request")

    def submit(self, card: Context) -> Outcome:
        proposals: list[Any]
        if self.config.model:
            reflection = calls.reflect(card, self.config.model)
            if reflection["stopped_by"]:
                return Failed("REPLY_UNFINISHED", _UNFINISHED[reflection["stopped_by"]])
            proposals = [reflection["proposal"]]
        else:
            # Its model calls are charged as they are made. Without this, a budget would wait for a price.
            card.charge(0)
            proposals = calls.call_proposer(card, str(self.config.function))
        return Completed(f"{len(proposals)} proposed", {"proposals": proposals})
