"""The worker behind each conversation of a `kernel-search`. Runtime maps do not name it."""

from typing import Any

from dispatch import BadInput, Completed, Context, DispatchError, NodeCheck, Outcome, Preflight, Worker
from workers.kernels import requests
from workers.kernels.config import TaskConfig, TaskFiles, report_problems
from workers.kernels.results.search_output import ConversationOutput
from workers.kernels.search.plans import plan_of
from workers.kernels.search.settings import Campaign, label_of
from workers.kernels.tasks.options import BUILT_IN_TASKS
from workers.llm import ModelConfig, model_problems
from workers.llm.resolution import key_variables


class ConversationConfig(TaskConfig):
    # Each is a ModelConfig.
    models: list[dict[str, Any]]
    campaign: Campaign = Campaign()
    context: str = ""
    allow_unsandboxed: bool = False


class ConversationWorker(Worker[ConversationConfig]):
    config_type = ConversationConfig
    queue = "kernels"
    prepared_type = TaskFiles
    prepared: TaskFiles
    preload = (requests.RUNNER_MODULE,)
    has_own_sandbox = True

    def preflight(self, check: Preflight) -> None:
        for model in self._models():
            for variable in key_variables(model):
                check.secret(variable)
        self.paid = not all(model.is_free for model in self._models())
        try:
            self.prepared = TaskFiles.shipped(self.config, check)
        except BadInput as error:
            report_problems(check, error)

    def preflight_node(self, check: NodeCheck) -> None:
        models = self._models()
        problems = [problem for model in models for problem in model_problems(model, self.environment)]
        for problem in dict.fromkeys(problems):
            check.problem(problem)
        may_be_live = any(model.provider != "scripted" for model in models)
        try:
            if self.role.sandbox:
                requests.check_bubblewrap(check, None)
            elif may_be_live and not self._may_run_unsandboxed:
                requests.check_sandbox(check, self.config.models)
            if self.config.task not in BUILT_IN_TASKS:
                requests.check_task(check, self.prepared.request(self.config, self.path))
        except DispatchError as error:
            check.problem(str(error))

    def plan(self, card: Context) -> Any:
        assignment = plan_of(card).get("assignment", "")
        return {"model": self._label(card), "assignment": assignment, **self.config.campaign.model_dump()}

    def synthesize(self, card: Context) -> Completed:
        output = ConversationOutput(
            model=self._label(card),
            ended_by="synthesized",
            rounds=0,
            tool_calls=0,
            scored=[],
            best_score=None,
        )
        return Completed("Synthesized: no model was called.", output)

    def submit(self, card: Context) -> Outcome:
        config = self.config
        plan = plan_of(card)
        request = requests.ConversationRequest(
            task=self.prepared.request(config, self.path),
            model=config.models[plan["model"]],
            campaign=config.campaign.model_dump(),
            context=[config.context, card.instruction, plan.get("assignment", "")],
            allow_unsandboxed=self._may_run_unsandboxed,
        )
        output = requests.converse(card, request)
        summary = f"{output['model']}: {len(output['scored'])} scored in {output['rounds']} rounds"
        if output["best_score"] is not None:
            summary += f", best {output['best_score']:.6g}"
        return Completed(summary, output)

    @property
    def _may_run_unsandboxed(self) -> bool:
        return self.config.allow_unsandboxed or self.role.sandbox is False

    def _models(self) -> list[ModelConfig]:
        return [ModelConfig.model_validate(model) for model in self.config.models]

    def _label(self, card: Context) -> str:
        return label_of(self._models()[plan_of(card)["model"]])
