"""The `judge` worker: scores one result, in an evaluation or as a stage of a workflow."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from dispatch import (
    BadInput,
    Card,
    CodeFailed,
    CodeRef,
    Completed,
    Config,
    Context,
    Failed,
    NodeCheck,
    NodePath,
    Outcome,
    Preflight,
    RunnerFunction,
    Worker,
    parse,
)
from workers.base.prompt_files import text_or_file
from workers.base.signatures import function_problem
from workers.base.workdirs import WORKDIR_ARTIFACT
from workers.judges.checks import read_schema, task_problem
from workers.judges.in_runner import JudgeReply, JudgeRequest, judge
from workers.judges.settings import BUILT_IN, JudgeSettings
from workers.llm import ModelConfig, model_problems, set_up_model
from workers.pipelines.faults import failure, fault_of_runner
from workers.pipelines.outputs import LOG_ARTIFACT, AgentRunRecord, as_run_record, log_name
from workers.pipelines.settings import Minutes, built_in_or_code
from workers.pipelines.stage_tasks import task_of

_judge_in_runner = RunnerFunction[JudgeRequest, JudgeReply]("workers.judges.in_runner:judge")

# These judges need no runner: they run none of the user's code, and take time in proportion to the text.
# "regex" and "json" are not among them, because a pattern, also one in a schema, might never finish.
_IN_THE_NODE = ("exact", "contains", "numeric", "choice")
# The inputs that describe what is judged. All other inputs are fields of the task.
_RESULT_INPUTS = ("result", "summary", "artifacts")
# What a sandbox needs for our own processes.
_RUNNER_MB = 256

Finite = Annotated[float, Field(allow_inf_nan=False)]


class Threshold(BaseModel):
    """A stage's params override the role's."""

    pass_score: Finite = 1.0
    # Whether a score below it fails the card, and so blocks the stages that follow.
    on_fail: Literal["fail", "continue"] = "fail"


class JudgeConfig(Config, Threshold):
    model_config = ConfigDict(extra="forbid")

    judge: Annotated[CodeRef, built_in_or_code("judge", BUILT_IN)]
    # Where `rubric` and `schema` are looked for. A judge of your own may read anything in it.
    base: NodePath | None = None
    timeout_min: Minutes = 60

    expected: Any = None
    pattern: str | None = None
    field: str | None = None
    # The task's field that lists the choices of a multiple-choice question, or one field for each.
    choices: str | list[str] | None = None
    reference_is: Literal["letter", "index", "number", "text"] | None = None
    # For `json`, the fields of the answer that are compared. For `rubric`, those of the task that the model sees.
    fields: list[str] | None = None
    answer_schema: Annotated[Any, Field(alias="schema")] = None
    answer_tag: str | None = None
    ignore_case: bool = False
    tolerance: Finite = Field(0, ge=0)
    relative_tolerance: Finite | None = Field(None, ge=0)

    rubric: str | None = None
    model: Any = None
    backends: dict[str, Any] = {}
    max_score: Finite = Field(1, gt=0)

    # Of CPU time, for all the tests of one task.
    timeout_s: int = Field(10, ge=1, le=86_400)
    memory_mb: int = Field(1024, ge=64, le=10_000_000)
    # Whether the judge works in a copy of the agent's folder, or the name of the artifact that is this folder.
    workdir: bool | str = False
    # The file in that folder whose code is the answer.
    file: str | None = None

    @field_validator("expected")
    @classmethod
    def _as_typed(cls, expected: Any, info: ValidationInfo) -> Any:
        """The judges that look for text get a number as it was typed, so that `expected: 3.10` is not 3.1."""
        # For a number from a file, `str` gives the text that was typed, and `repr` the usual spelling.
        is_typed_differently = isinstance(expected, int | float) and str(expected) != repr(expected)
        if is_typed_differently and info.data.get("judge") in ("exact", "contains"):
            return str(expected)
        return expected

    @model_validator(mode="after")
    def _fits_the_judge(self) -> Self:
        of_others = set().union(*BUILT_IN.values()) - BUILT_IN.get(self.judge, {"workdir"})
        given = {JudgeConfig.model_fields[name].alias or name for name in self.model_fields_set}
        if stray := sorted(of_others & given):
            raise ValueError(f"{', '.join(stray)}: not a setting of the judge {Path(self.judge).name}")
        if self.judge == "json" and self.fields == []:
            raise ValueError("fields: is empty, so nothing would be compared")
        if self.file and not self.workdir:
            raise ValueError("file: is looked for in the agent's folder, so it needs workdir: true")
        if self.file and (Path(self.file).is_absolute() or ".." in Path(self.file).parts):
            raise ValueError("file: should be a path within the agent's folder, such as solution.py")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"pattern: is not a regular expression: {error}") from None
        return self


class JudgeWorker(Worker[JudgeConfig]):
    config_type = JudgeConfig
    lookup_keys = ("backends",)
    queue = "judges"
    preload = ("workers.judges.in_runner",)
    # A judge of the user's own is held to the budget at each call that it makes through workers.llm.
    paid = False

    @property
    def sandboxed_by_default(self) -> bool:
        return self.config.judge == "tests"

    def sandbox_models(self, card: Context) -> list[Any]:
        return [self.config.model] if self.config.model else []

    def preflight(self, check: Preflight) -> None:
        if self.config.judge == "tests" and self.role.sandbox and not self.role.sandbox.memory_mb:
            # The limit of the tests is for each process. This one also holds for many together.
            self.role.sandbox.memory_mb = 2 * self.config.memory_mb + _RUNNER_MB
        for card in check.cards:
            # This refuses a stage whose params are not a valid threshold.
            self._threshold(card)
        if self.config.judge == "rubric":
            self._prepare_rubric(check)
        elif self.config.answer_schema is not None:
            try:
                self.config.answer_schema = read_schema(
                    self.config.answer_schema, self.path(self.config.base or ".")
                )
            except BadInput as error:
                check.problem(str(error), "schema")
                return
        elif self.config.base and self.config.judge not in BUILT_IN:
            check.ship(self.config.base, code=True)
        if self.config.judge in BUILT_IN and self.role.mode != "mock":
            self._try_on_stages(check)

    def preflight_node(self, check: NodeCheck) -> None:
        problems = []
        if self.config.judge == "rubric":
            problems = model_problems(ModelConfig.model_validate(self.config.model), self.environment)
        elif self.config.judge not in BUILT_IN:
            problem = function_problem(check, self.config.judge, "task", "output")
            problems = [problem] if problem else []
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
        # `revise` hands over a try's whole result. In any other card, the input is only the output.
        is_revising = "checks" in card.stage
        if not is_revising:
            result = {**card.inputs, "output": result}
        reply = self._score(card, result)
        if "fault" in reply:
            return failure(card, reply["fault"], "JUDGE_ERROR", {"cost_usd": reply["cost_usd"]})
        verdict = reply["verdict"]
        threshold = self._threshold(card)
        passed = verdict["score"] >= threshold.pass_score
        output = {**verdict, "passed": passed, "cost_usd": reply["cost_usd"]}
        summary = f"score {verdict['score']:g}"
        if verdict["feedback"]:
            summary += f": {verdict['feedback']}"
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
        config.model = model.as_params()
        self.paid = not model.is_free
        self.role.traits.preload += ["workers.judges.rubric"]
        if config.rubric:
            config.rubric = text_or_file(config.rubric, self.path(config.base or "."))

    def _try_on_stages(self, check: Preflight) -> None:
        for card in check.cards:
            # A task that comes from a row or from other inputs is known only once earlier stages have run.
            if card.item is not None or card.inputs.keys() - set(_RESULT_INPUTS):
                continue
            if cause := task_problem(self._settings, task_of(card, without=_RESULT_INPUTS)):
                check.problem(f"the judge {self._name} cannot score the stage {card.path}: {cause}")

    @property
    def _settings(self) -> JudgeSettings:
        names = {"judge", *BUILT_IN.get(self.config.judge, ())}
        settings = self.config.model_dump(by_alias=True)
        return cast(JudgeSettings, {name: settings[name] for name in names})

    def _score(self, card: Context, result: dict[str, Any]) -> JudgeReply:
        config = self.config
        run = as_run_record(result["output"], result.get("summary") or "")
        request = JudgeRequest(settings=self._settings, task=task_of(card, without=_RESULT_INPUTS), run=run)
        if config.judge in _IN_THE_NODE:
            return judge(card, request)
        if config.judge == "tests" or config.judge not in BUILT_IN:
            folder = self._agents_folder(card, result) if config.workdir else card.workdir
            if folder is None:
                return {"fault": {"message": self._why_no_folder, "traceback": ""}, "cost_usd": 0.0}
            request["workdir"] = str(folder)
            request["is_agents_folder"] = bool(config.workdir)
            if config.judge != "tests":
                request["log"] = _copy_of_log(card, result, run, folder)
        try:
            return _judge_in_runner(card, request, timeout=config.timeout_min * 60)
        except CodeFailed as error:
            if config.judge == "tests" and error.out_of_memory:
                return {"verdict": {"score": 0.0, "feedback": str(error), "extra": {}}, "cost_usd": 0.0}
            return {"fault": fault_of_runner(card, error), "cost_usd": None}

    @property
    def _folder_name(self) -> str:
        return self.config.workdir if isinstance(self.config.workdir, str) else WORKDIR_ARTIFACT

    def _agents_folder(self, card: Context, result: dict[str, Any]) -> Path | None:
        """A private copy of an artifact of the result or, if there is none, of a folder of the stage."""
        artifacts = result.get("artifacts")
        references = card.folders | (artifacts if isinstance(artifacts, dict) else {})
        if self._folder_name not in references:
            return None
        copy = card.fetch(references[self._folder_name])
        return copy if copy.is_dir() else None

    @property
    def _why_no_folder(self) -> str:
        return (
            f'the judge has `workdir`, but the result has no folder "{self._folder_name}" among its artifacts.'
            " The acting role needs keep_workdir: true, and its log says if the folder could not be kept."
        )


def _copy_of_log(card: Context, result: dict[str, Any], run: AgentRunRecord, folder: Path) -> str | None:
    """The copy has the log's own name, because a judge may go by its suffix."""
    artifacts = result.get("artifacts")
    if not (isinstance(artifacts, dict) and LOG_ARTIFACT in artifacts):
        return None
    copy = card.fetch(artifacts[LOG_ARTIFACT])
    # A coding CLI's log is its work folder, and one reference has one copy.
    if copy == folder:
        return str(folder)
    return str(copy.rename(card.workdir / log_name(run)))
