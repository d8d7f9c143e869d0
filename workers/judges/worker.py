"""The `judge` worker: scores one result, in an evaluation or as a stage of a workflow."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from dispatch import (
    BadInput,
    Card,
    CodeFailed,
    CodeRef,
    Completed,
    Config,
    Context,
    DispatchError,
    Failed,
    NodeCheck,
    NodePath,
    Outcome,
    Preflight,
    Worker,
    parse,
)
from workers.judges import judging
from workers.judges.checks import task_problem
from workers.llm import ModelConfig, model_problems, set_up_model
from workers.pipelines.agents.prompts import text_or_file
from workers.pipelines.faults import failure, fault_of_runner
from workers.pipelines.outputs import LOG_ARTIFACT, as_run_record, log_name
from workers.pipelines.settings import Minutes
from workers.pipelines.stage_tasks import task_of
from workers.pipelines.worker import built_in_or_code

_REFERENCE_KEYS = {"expected", "field", "answer_tag"}
_OWN_KEYS = {
    "exact": _REFERENCE_KEYS | {"ignore_case", "choices"},
    "contains": _REFERENCE_KEYS | {"ignore_case"},
    "regex": {"pattern", "field", "answer_tag", "ignore_case"},
    "numeric": _REFERENCE_KEYS | {"tolerance", "relative_tolerance"},
    "rubric": {"rubric", "model", "backends", "max_score"},
}
# These take time in proportion to the text, and run none of the user's code. A pattern might never finish.
_IN_THE_NODE = ("exact", "contains", "numeric")
_RESULT_INPUTS = ("result", "summary", "artifacts")

Finite = Annotated[float, Field(allow_inf_nan=False)]


class Threshold(BaseModel):
    """A stage's params override the role's."""

    pass_score: Finite = 1.0
    # Whether a score below it fails the card, and so blocks the stages that follow.
    on_fail: Literal["fail", "continue"] = "fail"


class JudgeConfig(Config, Threshold):
    model_config = ConfigDict(extra="forbid")

    judge: Annotated[CodeRef, built_in_or_code("judge", _OWN_KEYS)]
    # Where `rubric` is looked for. A judge of your own may read anything in it.
    base: NodePath | None = None
    timeout_min: Minutes = 60

    expected: Any = None
    pattern: str | None = None
    field: str | None = None
    # The task's field that lists the choices of a multiple-choice question.
    choices: str | None = None
    answer_tag: str | None = None
    ignore_case: bool = False
    tolerance: Finite = Field(0, ge=0)
    relative_tolerance: Finite | None = Field(None, ge=0)

    rubric: str | None = None
    model: Any = None
    backends: dict[str, Any] = {}
    max_score: Finite = Field(1, gt=0)

    @field_validator("expected")
    @classmethod
    def _as_typed(cls, expected: Any, info: ValidationInfo) -> Any:
        """These judges look for text, so `expected: 3.10` is not 3.1."""
        is_respelt = isinstance(expected, int | float) and str(expected) != repr(expected)
        return str(expected) if is_respelt and info.data.get("judge") in ("exact", "contains") else expected

    @model_validator(mode="after")
    def _fits_the_judge(self) -> Self:
        of_others = set().union(*_OWN_KEYS.values()) - _OWN_KEYS.get(self.judge, set())
        if stray := sorted(of_others & self.model_fields_set):
            raise ValueError(f"{', '.join(stray)}: not a setting of the judge {Path(self.judge).name}")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"pattern: is not a regular expression: {error}") from None
        return self


class JudgeWorker(Worker[JudgeConfig]):
    config_type = JudgeConfig
    queue = "judges"
    preload = (judging.__name__,)
    # A judge of the user's own is held to the budget at each call that it makes through workers.llm.
    paid = False

    def preflight(self, check: Preflight) -> None:
        for card in check.cards:
            self._threshold(card)
        if self.config.judge == "rubric":
            self._prepare_rubric(check)
        elif self.config.base and self.config.judge not in _OWN_KEYS:
            check.ship(self.config.base, code=True)
        if self.config.judge in _OWN_KEYS and self.role.mode != "mock":
            self._try_on_stages(check)

    def preflight_node(self, check: NodeCheck) -> None:
        problems = []
        if self.config.judge == "rubric":
            problems = model_problems(ModelConfig.model_validate(self.config.model), self.environment)
        elif self.config.judge not in _OWN_KEYS:
            try:
                problems = check.run(f"{judging.__name__}:function_problems", self.config.judge)
            except DispatchError as error:
                problems = [str(error)]
        for problem in problems:
            check.problem(f"the judge {self._name} cannot be used: {problem}")

    def plan(self, card: Context) -> Any:
        return {"judge": self._name, "inputs": card.inputs, **self._threshold(card).model_dump()}

    def synthesize(self, card: Context) -> Completed:
        feedback = "Synthesized verdict: no judge was run."
        return Completed(feedback, {"score": 1.0, "passed": True, "feedback": feedback, "extra": {}})

    def submit(self, card: Context) -> Outcome:
        if "result" not in card.inputs:
            raise BadInput(
                "a judge needs something to judge. Give the stage `inputs: {result: STAGE}`, or `revise`."
            )
        result = card.inputs["result"]
        # Only in a card that `revise` made is the input a try's whole result.
        is_revising = "checks" in card.stage
        answer = self._score(card, result if is_revising else {**card.inputs, "output": result})
        cost = {"cost_usd": answer.get("cost_usd")}
        if "fault" in answer:
            return failure(card, answer["fault"], "JUDGE_ERROR", cost)
        threshold, verdict = self._threshold(card), answer["verdict"]
        passed = verdict["score"] >= threshold.pass_score
        output = verdict | {"passed": passed} | cost
        summary = f"score {verdict['score']:g}: {verdict['feedback']}".removesuffix(": ")
        if passed or is_revising or threshold.on_fail == "continue":
            return Completed(summary, output)
        return Failed("BELOW_PASS_SCORE", f"{threshold.pass_score:g} is needed; {summary}", output=output)

    @property
    def _name(self) -> str:
        return Path(self.config.judge).name

    def _threshold(self, card: Card) -> Threshold:
        written = {key: card.params.get(key, getattr(self.config, key)) for key in Threshold.model_fields}
        return parse(Threshold, written, f"the params of {card.path}")

    def _prepare_rubric(self, check: Preflight) -> None:
        config = self.config
        if not config.model:
            check.problem('is required, as in "openai/gpt-5-mini"', "model")
            return
        model = set_up_model(self, check, config.model, config.backends)
        config.model, self.paid = model.as_params(), not model.is_free
        self.role.traits.preload += ["workers.judges.rubric"]
        if config.rubric:
            config.rubric = text_or_file(config.rubric, self.path(config.base or "."))

    def _try_on_stages(self, check: Preflight) -> None:
        for card in check.cards:
            # Otherwise the task is known only once earlier stages have run.
            is_known = card.item is None and card.inputs.keys() <= set(_RESULT_INPUTS)
            if is_known and (cause := task_problem(self._settings, task_of(card, without=_RESULT_INPUTS))):
                check.problem(f"the judge {self._name} cannot score the stage {card.path}: {cause}")

    @property
    def _settings(self) -> dict[str, Any]:
        return self.config.model_dump(include={"judge", *_OWN_KEYS.get(self.config.judge, ())})

    def _score(self, card: Context, result: dict[str, Any]) -> dict[str, Any]:
        config = self.config
        run = as_run_record(result["output"], result.get("summary") or "")
        request: dict[str, Any] = {
            "settings": self._settings,
            "task": task_of(card, without=_RESULT_INPUTS),
            "run": run,
        }
        if config.judge in _IN_THE_NODE:
            return judging.judge(card, request)
        if config.judge not in _OWN_KEYS:
            request |= {"workdir": str(card.workdir), "log": _copy_of_log(card, result, run)}
        try:
            answer: dict[str, Any] = card.run(
                f"{judging.__name__}:judge", request, timeout=config.timeout_min * 60
            )
        except CodeFailed as error:
            return {"fault": fault_of_runner(card, error)}
        return answer


def _copy_of_log(card: Context, result: dict[str, Any], run: dict[str, Any]) -> str | None:
    """Under its own name, as a judge may go by the suffix."""
    artifacts = result.get("artifacts")
    if not (isinstance(artifacts, dict) and LOG_ARTIFACT in artifacts):
        return None
    return str(card.fetch(artifacts[LOG_ARTIFACT]).rename(card.workdir / log_name(run)))
