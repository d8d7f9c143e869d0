"""The part of the pipeline worker that runs in a runner, beside the user's agent."""

import inspect
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from dispatch import BadInput, Context, load_code
from workers.base.addresses import proxy_bypass
from workers.base.async_calls import awaited
from workers.base.signatures import accepts
from workers.llm.meter import Meter, bound_to
from workers.pipelines.faults import Fault, fault_of
from workers.pipelines.outputs import LOG_ARTIFACT, LOGS_FOLDER, AgentRunRecord, as_json, run_record

if TYPE_CHECKING:
    from dispatch.containers import Container


class AgentRequest(TypedDict):
    # The agent's function or class, for `load_code`.
    code: str
    # False for an agent that a config names by its code, and not by a name such as "react".
    is_registered: bool
    params: dict[str, Any]
    # The folder of the config, where the paths in `params` start.
    base: str
    # Whether the agent is to work in a container, which it gets as its argument `container`.
    has_container: NotRequired[bool]


class ActRequest(AgentRequest):
    # Whether the agent pays for nothing except through the card's meter.
    is_fully_metered: bool
    task: dict[str, Any]
    adapter: str | None
    workdir: str


class ActReply(TypedDict):
    # After a fault, it has only the time and the cost.
    run: AgentRunRecord
    fault: NotRequired[Fault]
    # A cost that the agent reported, and that the card has not been charged yet.
    uncharged_usd: NotRequired[float | None]


def agent_problems(_: None, request: AgentRequest) -> list[str]:
    """What keeps this machine from running the agent."""
    _keep_loopback_from_proxies()
    agent = load_code(request["code"])
    if request.get("has_container") and not _takes_container(agent):
        return ["it would never reach its task's container. Give it an argument named `container`."]
    if request["is_registered"]:
        return _registered_agent_problems(agent, request)
    if inspect.isclass(agent):
        return _class_problems(agent)
    if request.get("has_container"):
        agent = partial(agent, container=None)
    return _function_problems(agent, request["params"])


def _takes_container(agent: Any) -> bool:
    run = getattr(agent, "run", None) if inspect.isclass(agent) else agent
    return callable(run) and "container" in inspect.signature(run).parameters


def _registered_agent_problems(agent_class: Any, request: AgentRequest) -> list[str]:
    try:
        agent = agent_class(request["params"], Path(request["base"]))
    except BadInput as error:
        return [str(problem) for problem in error.problems]
    return list(agent.problems())


def _class_problems(agent_class: type) -> list[str]:
    if not callable(getattr(agent_class, "run", None)):
        return ["the class has no run(task, adapter) method"]
    if not accepts(agent_class, {}, Path()):
        return ["the class must take (params, base), as Agent does"]
    return []


def _function_problems(function: Any, params: dict[str, Any]) -> list[str]:
    if not (callable(function) and accepts(function, {}, None, **_optional_arguments(function, {}, Path()))):
        return ["it must be a function of (task, adapter), or a class with such a run method"]
    # The config's `model` is among the params of every agent, and may be there only for the judge.
    unread = sorted(params.keys() - {"model", "logs", "workspaces"})
    if unread and "params" not in inspect.signature(function).parameters:
        return [f"it would never see its params ({', '.join(unread)}). Give it an argument named `params`."]
    return []


def act(card: Context, request: ActRequest, container: "Container | None" = None) -> ActReply:
    """Run the agent on the task."""
    started = time.monotonic()
    _keep_loopback_from_proxies()
    with bound_to(card) as meter:
        try:
            agent = load_code(request["code"])
            os.chdir(request["workdir"])
            # The time that the import took is no part of the run.
            started = time.monotonic()
            adapter = _adapter_for(request)
            run_agent = _run_function(agent, request)
            if container:
                run_agent = partial(run_agent, container=container)
            returned = awaited(run_agent(request["task"], adapter))
            if meter.access_refused:
                # The agent has caught this error, so whatever it returned did not come from its model.
                raise meter.access_refused
            run = _record(card, returned, meter)
        except (Exception, SystemExit) as error:
            if request["is_fully_metered"]:
                meter.note_nothing_bought()
            run = run_record(wall_s=_since(started))
            if meter.charges:
                run["cost_usd"] = meter.cost_usd
                run["tokens"] = meter.tokens
            return {"run": run, "fault": fault_of(error)}
        run["wall_s"] = run["wall_s"] or _since(started)
        if not meter.charges:
            # The node charges it together with the result, so that it is not counted twice if the node is lost.
            return {"run": run, "uncharged_usd": run["cost_usd"]}
        meter.settle(run["cost_usd"])
    return {"run": run}


def _keep_loopback_from_proxies() -> None:
    """This is for the HTTP clients that users' code makes itself, which it may do as soon as it is imported."""
    os.environ.update(proxy_bypass(os.environ))


def _adapter_for(request: ActRequest) -> Path | None:
    if not request["adapter"]:
        return None
    adapter = Path(request["adapter"])
    if request["is_registered"] or not find_spec("hermit"):
        return adapter
    from workers.pipelines.adapters.for_hermit import completed_for_hermit

    return completed_for_hermit(adapter)


def _run_function(agent: Any, request: ActRequest) -> Callable[..., Any]:
    """The agent as a function of (task, adapter)."""
    base = Path(request["base"])
    params = dict(request["params"])
    is_class = inspect.isclass(agent)
    if not request["is_registered"]:
        # hermit's classes would write these folders beside the config, which other runs share.
        logs = Path(request["workdir"]) / LOGS_FOLDER
        if is_class or "logs" in params:
            params["logs"] = str(logs)
        if "workspaces" in params:
            params["workspaces"] = str(logs / "workspaces")
    if not is_class:
        return partial(agent, **_optional_arguments(agent, params, base))
    # Each run gets a new instance, so that no state passes from one task to the next.
    run: Callable[..., Any] = agent(params, base).run
    return run


def _optional_arguments(function: Callable[..., Any], params: dict[str, Any], base: Path) -> dict[str, Any]:
    """An agent that is a function gets `params` and `base` only if it has arguments of those names."""
    named = inspect.signature(function).parameters
    offered = {"params": params, "base": base}
    return {name: value for name, value in offered.items() if name in named}


def _record(card: Context, returned: Any, meter: Meter) -> AgentRunRecord:
    """`returned` is a RunOutput, or any object of its shape. The meter fills in what it does not say."""
    if not hasattr(returned, "output"):
        raise TypeError(f"the pipeline returned {type(returned).__name__}, not RunOutput")
    free_form = ("output", "api_speed", "messages", "tokens", "extra")
    run = run_record(
        **as_json({name: getattr(returned, name, None) for name in free_form}),
        cost_usd=_amount(card, returned, "cost_usd"),
        wall_s=_amount(card, returned, "wall_s"),
        log=_attach_log(card, getattr(returned, "log", None)),
    )
    if meter.charges and run["tokens"] is None:
        run["tokens"] = meter.tokens
    if meter.charges and run["cost_usd"] is None:
        run["cost_usd"] = meter.cost_usd
    if meter.stopped_by and isinstance(run["extra"], dict):
        # A user's agent may not have noticed that its last reply was cut off or refused.
        run["extra"] = {"stopped_by": meter.stopped_by} | run["extra"]
    return run


def _amount(card: Context, returned: Any, name: str) -> float | None:
    value = getattr(returned, name, None)
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < math.inf:
            return float(value)
    card.log(f"{name} is left out: {value!r:.100} is not a number of zero or more")
    return None


def _attach_log(card: Context, written: Any) -> str | None:
    """Returns where the log was. One that cannot be kept is left out, so that the paid answer is not lost too."""
    if not written:
        return None
    try:
        log = Path(written).absolute()
        if log.is_symlink():
            raise BadInput(f"{log} is a link")
        card.attach(LOG_ARTIFACT, log)
    except (BadInput, OSError, TypeError, ValueError) as error:
        card.log(f"the log is left out: {error}")
        return None
    return str(log)


def _since(started: float) -> float:
    return round(time.monotonic() - started, 4)
