"""Checks and runs a plan of operations."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from dispatch import unknown_name
from workers.repair.documents import Document
from workers.repair.names import OPERATIONS
from workers.repair.rules import requests, schemas
from workers.repair.rules.operations import apply_operation


def orchestrate(
    brief: Document, worlds: Sequence[Document], plan: Document | None, allowed: Sequence[str] = OPERATIONS
) -> Document:
    execution = None if plan is None else _execute(plan, worlds, allowed)
    return {
        "status": execution["status"] if execution else "awaiting_agent_plan",
        "request": requests.for_plan(brief, worlds, allowed),
        "execution": execution,
    }


def plan_problems(plan: Document, world_ids: Collection[Any]) -> list[str]:
    if malformed := schemas.problems(schemas.PLAN, plan):
        return malformed
    unknown = [
        f"steps[{index}].world_ref: {unknown_name('world', step['world_ref'], filter(None, world_ids))}"
        for index, step in enumerate(plan["steps"])
        if step["world_ref"] not in world_ids
    ]
    outputs = Counter(map(_output_ref, plan["steps"]))
    return unknown + [f'steps: {count} steps write "{name}"' for name, count in outputs.items() if count > 1]


def _execute(plan: Document, worlds: Sequence[Document], allowed: Sequence[str]) -> Document:
    by_id = {world.get("world_id"): world for world in worlds}
    errors = plan_problems(plan, by_id)
    results, made, blocked = [], {}, []
    for step in [] if errors else plan["steps"]:
        result, world = _run_step(step, by_id[step["world_ref"]], allowed)
        if world is None:
            request = result["operation_result"]["orchestration_request"]
            blocked.append(
                {"step_id": step["id"], "fallback_policy": step.get("fallback_policy"), "request": request}
            )
        else:
            result["output_ref"] = _output_ref(step)
            made[_output_ref(step)] = world
        results.append(
            {"step_id": step["id"], "kind": step["kind"], "world_ref": step["world_ref"], **result}
        )
    status = "needs_orchestration" if blocked else "complete"
    return {
        "status": "invalid_plan" if errors else status,
        **{key: plan.get(key) for key in ("plan_id", "brief_ref", "objective")},
        "step_results": results,
        "worlds": made,
        "pending_orchestration_requests": blocked,
        "errors": errors,
    }


def _run_step(step: Document, world: Document, allowed: Sequence[str]) -> tuple[Document, Document | None]:
    if step["kind"] == "agentic_operation_proposal":
        proposals = [*(world.get("agentic_operation_proposals") or []), step["proposal"]]
        return {"status": "recorded"}, world | {"agentic_operation_proposals": proposals}
    result = apply_operation(world, step["operation"], allowed)
    return {"status": result["status"], "operation_result": result}, result["transformed_world"]


def _output_ref(step: Document) -> str:
    return str(step.get("output_ref") or step["id"])
