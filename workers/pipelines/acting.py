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
from typing import Any

from dispatch import BadInput, Context, load_code
from workers.base.addresses import proxy_bypass
from workers.base.awaiting import awaited
from workers.llm.meter import Meter, bound_to
from workers.pipelines.agents import BUILT_IN
from workers.pipelines.faults import fault_of
from workers.pipelines.outputs import LOG_ARTIFACT, as_json, run_record

LOGS = ".logs"


def agent_problems(_: None, request: dict[str, Any]) -> list[str]:
    _keep_loopback_from_proxies()
    if request["agent"] in BUILT_IN:
        from workers.pipelines import agents

        return agents.agent_problems(request["agent"], request["params"], Path(request["base"]))
    target = load_code(request["agent"])
    if inspect.isclass(target):
        if not callable(getattr(target, "run", None)):
            return ["the class has no run(task, adapter) method"]
        return [] if _accepts(target, {}, Path()) else ["the class must take (params, base), as Agent does"]
    if not (callable(target) and _accepts(target, {}, None, **_asked_for(target, {}, Path()))):
        return ["it must be a function of (task, adapter), or a class with such a run method"]
    # The config's `model` is among the params of every agent, and may be there only for the judge.
    unread = sorted(request["params"].keys() - {"model", "logs", "workspaces"})
    if unread and "params" not in inspect.signature(target).parameters:
        return [f"it would never see its params ({', '.join(unread)}). Give it an argument named `params`."]
    return []


def act(card: Context, request: dict[str, Any]) -> dict[str, Any]:
    """`run` holds the fields of the RunOutput, and `fault` why there is none."""
    started = time.monotonic()
    _keep_loopback_from_proxies()
    with bound_to(card) as meter:
        try:
            target = load_code(BUILT_IN.get(request["agent"], request["agent"]))
            os.chdir(request["workdir"])
            started = time.monotonic()
            adapter = _adapter_for(request)
            returned = awaited(_prepared(target, request)(request["task"], adapter))
            if meter.access_refused:
                # What an agent makes up after catching this is no answer of its model's.
                raise meter.access_refused
            run = _record(card, returned, meter)
        except (Exception, SystemExit) as error:
            if request["agent"] in BUILT_IN:
                meter.note_nothing_bought()
            spent = {"cost_usd": meter.cost_usd, "tokens": meter.tokens} if meter.charges else {}
            return {"fault": fault_of(error), "run": run_record(wall_s=_since(started), **spent)}
        run["wall_s"] = run["wall_s"] or _since(started)
        if not meter.charges:
            # Charged together with the result, so that a lost node cannot count it twice.
            return {"run": run, "uncharged_usd": run["cost_usd"]}
        meter.settle(run["cost_usd"])
    return {"run": run}


def _keep_loopback_from_proxies() -> None:
    """For the clients that users' code makes itself, which it may do as soon as it is imported."""
    os.environ.update(proxy_bypass(os.environ))


def _adapter_for(request: dict[str, Any]) -> Path | None:
    if not request["adapter"]:
        return None
    if request["agent"] in BUILT_IN or not find_spec("hermit"):
        return Path(request["adapter"])
    from workers.pipelines.adapters.for_hermit import completed_for_hermit

    return completed_for_hermit(Path(request["adapter"]))


def _prepared(target: Any, request: dict[str, Any]) -> Callable[..., Any]:
    """A new instance for each run, so that no state passes from one task to the next."""
    base, params, workdir = Path(request["base"]), dict(request["params"]), Path(request["workdir"])
    is_class = inspect.isclass(target)
    if request["agent"] not in BUILT_IN:
        # hermit's classes would write these beside the config, which other runs share.
        for key, folder in (("logs", LOGS), ("workspaces", f"{LOGS}/workspaces")):
            if key in params or (is_class and key == "logs"):
                params[key] = str(workdir / folder)
    run: Callable[..., Any] = (
        target(params, base).run if is_class else partial(target, **_asked_for(target, params, base))
    )
    return run


def _asked_for(function: Callable[..., Any], params: dict[str, Any], base: Path) -> dict[str, Any]:
    named = inspect.signature(function).parameters
    return {name: value for name, value in (("params", params), ("base", base)) if name in named}


def _accepts(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _record(card: Context, returned: Any, meter: Meter) -> dict[str, Any]:
    if not hasattr(returned, "output"):
        raise TypeError(f"the pipeline returned {type(returned).__name__}, not RunOutput")
    kept = ("output", "api_speed", "messages", "tokens", "extra")
    fields = {name: value for name in kept if (value := getattr(returned, name, None)) is not None}
    cost = _amount(card, returned, "cost_usd")
    if meter.charges:
        fields.setdefault("tokens", meter.tokens)
        cost = meter.cost_usd if cost is None else cost
    if meter.stopped_by and isinstance(extra := fields.get("extra", {}), dict):
        # An agent of the user's own may not have looked.
        fields["extra"] = {"stopped_by": meter.stopped_by} | extra
    return run_record(
        **as_json(fields),
        cost_usd=cost,
        wall_s=_amount(card, returned, "wall_s"),
        log=_attach_log(card, getattr(returned, "log", None)),
    )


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
    """A log that cannot be kept must not take the paid answer with it."""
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
