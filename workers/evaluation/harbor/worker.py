"""The two cards of a Harbor trial. The first acts and verifies, since both need the same container."""

from collections.abc import Mapping
from pathlib import Path
from signal import SIGKILL
from typing import Annotated, Any, Literal

from pydantic import ConfigDict

from dispatch import (
    BadInput,
    CodeFailed,
    CodeRef,
    Completed,
    Config,
    Context,
    Failed,
    NodeCheck,
    Outcome,
    Preflight,
    RunnerFunction,
    Worker,
)
from dispatch.containers import ContainerSpec, container_for, engine_problems
from workers.base.addresses import is_loopback
from workers.evaluation.harbor.in_runner import TrialReply, TrialRequest, Verification
from workers.evaluation.harbor.rewards import NoReward, main_reward
from workers.evaluation.harbor.task_file import TaskFile, filled_in
from workers.evaluation.harbor.task_folders import (
    ARCHIVE,
    DOCKERFILE,
    SOLUTION_SCRIPT,
    read_settings,
    unpack_task,
)
from workers.pipelines.adapters.manifest import read_adapter
from workers.pipelines.agents.clis.in_container import cli_in_container, installation_of
from workers.pipelines.agents.registry import REGISTERED
from workers.pipelines.configured_agent import PipelineConfig
from workers.pipelines.faults import failure, fault_of_runner
from workers.pipelines.in_runner import ActRequest, AgentRequest
from workers.pipelines.outputs import as_text, run_record
from workers.pipelines.settings import PARAMS_REFUSED, built_in_or_code
from workers.pipelines.worker import PipelineWorker, keep_traces

# The first runs a task's solution, and the second does nothing.
TASK_CHECKERS = ("oracle", "nop")
# Beyond a task's own limits: for the engine's commands, and for the healthcheck.
_SLACK_SECONDS = 1800

_run_trial = RunnerFunction[TrialRequest, TrialReply]("workers.evaluation.harbor.in_runner:run_trial")


class HarborTrialConfig(PipelineConfig):
    agent: Annotated[CodeRef, built_in_or_code("agent", (*REGISTERED, *TASK_CHECKERS))]
    # The node's variables that a task may refer to.
    task_env: list[str] = []
    # For the tasks that may use the network.
    network: Literal["default", "host"] = "default"
    adapter_code: bool = True


class HarborTrialWorker(PipelineWorker):
    config_type = HarborTrialConfig
    config: HarborTrialConfig
    preload = ("workers.evaluation.harbor.in_runner",)
    why_no_sandbox = "a Harbor task's container takes its place"

    @property
    def sandboxed_by_default(self) -> bool:
        return False

    def preflight(self, check: Preflight) -> None:
        self.role.env += [name for name in self.config.task_env if name not in self.role.env]
        if self.config.agent in TASK_CHECKERS:
            self.paid = False
            # They are not refused, because an override of the agent's name leaves them behind.
            if self.config.params:
                check.warn(f"have no effect on {self._agent.name}", "params")
            self.config.params = {}
            return
        super().preflight(check)
        if cli_in_container(self.config.agent, self.config.params):
            self._check_cli(check)

    def preflight_node(self, check: NodeCheck) -> None:
        for problem in engine_problems(self.environment):
            check.problem(problem)
        if self.config.agent not in TASK_CHECKERS:
            super().preflight_node(check)

    def plan(self, card: Context) -> Any:
        params = self.config.params | card.params.get("agent_params", {})
        return {"agent": self._agent.name, "params": params, "task": card.item}

    def submit(self, card: Context) -> Outcome:
        archive = card.params[ARCHIVE]
        folder = unpack_task(card.fetch(archive["reference"]), archive["hash"], card.workdir / "task")
        settings = read_settings(folder)
        try:
            agent = self.config.agent if self.config.agent in TASK_CHECKERS else self._checked_request(card)
            spec = self._container_spec(folder, settings, agent)
        except BadInput as error:
            return Failed(PARAMS_REFUSED, str(error), cost_usd=0.0)
        with container_for(card, spec) as address:
            request = self._trial_request(address, folder, settings, agent)
            try:
                reply = _run_trial(card, request, timeout=_longest_trial(request, spec))
            except CodeFailed as error:
                reply = {"fault": fault_of_runner(card, error), "run": run_record()}
                if error.code == "CODE_RAISED":
                    # The runner reports what an agent raises. So this is the node's fault, such as a full disk.
                    reply["fault"]["code"] = "WORKER_ERROR"
        return _outcome(card, reply)

    def _check_cli(self, check: Preflight) -> None:
        params = self.config.params
        if params.get("files"):
            check.problem("cannot be used: a Harbor task's image has its files", "params.files")
        model = params.get("model")
        url = model.get("base_url") if isinstance(model, Mapping) else None
        if url and is_loopback(url) and self.config.network != "host":
            message = f"{self._agent.name} runs in the container, where {url} is not this machine"
            check.problem(f"{message}. Set container.network: host, or use another address.", "params.model")

    def _agent_request(self, params: dict[str, Any]) -> AgentRequest:
        request = super()._agent_request(params)
        if cli := cli_in_container(self.config.agent, params):
            request["code"] = f"{cli.__module__}:{cli.__name__}"
        return {**request, "has_container": True}

    def _checked_request(self, card: Context) -> ActRequest:
        """Raises BadInput."""
        params, adapter = self._agent.params_and_adapter(card)
        prompts = self._agent.prompts(params)
        if prompts and (problems := prompts.problems(card.item)):
            raise BadInput(f"params.{problems[0]}")
        if adapter:
            self._check_adapter(adapter, params)
        return self._act_request(card, params, card.item, adapter)

    def _check_adapter(self, adapter: Path, params: dict[str, Any]) -> None:
        """Raises BadInput."""
        exports = read_adapter(adapter).exports
        if exports.tools and cli_in_container(self.config.agent, params):
            raise BadInput("the adapter has tools, which a CLI in a container cannot call. react can.")
        if exports.entrypoints and not self.config.adapter_code:
            raise BadInput(
                "the adapter has code, which would run on the node, outside the container."
                " To allow that, set container.adapter_code: true."
            )

    def _container_spec(self, folder: Path, settings: TaskFile, agent: str | ActRequest) -> ContainerSpec:
        environment = settings.environment
        spec = ContainerSpec(
            image=environment.docker_image or None,
            build=None if environment.docker_image else str(folder / "environment"),
            image_timeout_s=environment.build_timeout_sec,
            cpus=environment.cpus,
            memory_mb=environment.memory_mb,
            network=self.config.network if environment.network_mode == "public" else "none",
            env=self._filled_in(environment.env),
            runs_entrypoint=True,
        )
        if not isinstance(agent, str) and (cli := cli_in_container(self.config.agent, agent["params"])):
            program = agent["params"].get("command") or cli.program_name
            spec.mounts = installation_of(program, self.environment).mounts
        return spec

    def _trial_request(
        self, address: str, folder: Path, settings: TaskFile, agent: str | ActRequest
    ) -> TrialRequest:
        environment, verifier = settings.environment, settings.verifier
        minutes = self.config.timeout_min
        healthcheck: Any = environment.healthcheck and environment.healthcheck.model_dump()
        if agent == "oracle":
            (folder / SOLUTION_SCRIPT).chmod(0o755)
        return {
            "container": address,
            "folder": str(folder),
            "workdir": environment.workdir,
            "copies_environment": not (folder / DOCKERFILE).exists() and any(folder.glob("environment/*")),
            "healthcheck": healthcheck,
            "agent": agent,
            "acting": {
                "user": settings.agent.user,
                "timeout_sec": minutes * 60 if minutes else settings.agent.timeout_sec,
                "env": self._filled_in(settings.solution.env) if agent == "oracle" else {},
            },
            "verifying": {
                "user": verifier.user,
                "timeout_sec": verifier.timeout_sec,
                "env": self._filled_in(verifier.env),
            },
            "artifacts": [
                {"source": each.source, "kept_as": each.kept_as, "exclude": each.exclude}
                for each in settings.artifacts
            ],
        }

    def _filled_in(self, variables: Mapping[str, str]) -> dict[str, str]:
        return filled_in(variables, {name: self.environment[name] for name in self.config.task_env})


def _longest_trial(request: TrialRequest, spec: ContainerSpec) -> float | None:
    """For an agent that cannot be interrupted. A card may wait for another's build before its own."""
    acting, verifying = request["acting"]["timeout_sec"], request["verifying"]["timeout_sec"]
    if acting is None or verifying is None:
        return None
    return 2 * spec.image_timeout_s + acting + verifying + _SLACK_SECONDS


def _outcome(card: Context, reply: TrialReply) -> Outcome:
    run = reply["run"]
    cost_usd = reply.get("uncharged_usd")
    if run["log"] is None:
        keep_traces(card)
    if "fault" not in reply:
        output = {**run, "verification": reply["verification"]}
        return Completed(as_text(run["output"]), output, cost_usd=cost_usd)
    if cost_usd is not None:
        card.charge(cost_usd)
    fault = reply["fault"]
    if reply.get("is_blame_unclear"):
        # An engine that restarts stops its containers. So, as for a killed runner, only a second time is the agent's.
        fault = fault_of_runner(card, CodeFailed("RUNNER_CRASHED", fault["message"], signal=SIGKILL))
    return failure(card, fault, "AGENT_ERROR", run)


class HarborRewardConfig(Config):
    model_config = ConfigDict(extra="forbid")

    # The name of the reward that is the score.
    reward: str | None = None
    # An evaluation counts a trial with this score as solved.
    pass_score: float | None = None


class HarborRewardWorker(Worker[HarborRewardConfig]):
    """Makes a verdict of what the verifier gave."""

    config_type = HarborRewardConfig
    queue = "judges"
    paid = False

    def synthesize(self, card: Context) -> Completed:
        feedback = "Synthesized verdict: no verifier was run."
        return Completed(feedback, {"score": 1.0, "feedback": feedback, "extra": {}})

    def submit(self, card: Context) -> Outcome:
        verification: Verification = card.inputs["result"]["verification"]
        output = verification["output"].strip()
        try:
            if "error" in verification:
                raise NoReward(verification["error"])
            score = main_reward(verification["rewards"], self.config.reward)
        except NoReward as error:
            return Failed("JUDGE_ERROR", f"{error}. It printed: {output[-500:]}" if output else str(error))
        extra = {"rewards": verification["rewards"], "metadata": card.item["metadata"]}
        if agent_error := verification.get("agent_error"):
            extra["agent_error"] = agent_error
            output = f"The agent did not finish: {agent_error}\n{output}".strip()
        return Completed(f"reward {score:g}", {"score": score, "feedback": output, "extra": extra})
