"""Dry-run and mock, written once for every worker."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

from dispatch.files import read_document
from dispatch.files.fixtures import fixture_in
from dispatch.fleet.calls.call import Call
from dispatch.model.contract.card import digest, input_hash, is_safe_relative_path
from dispatch.model.contract.context import Context
from dispatch.model.contract.outcomes import ESTIMATES, Completed, Failed, Outcome, Waiting
from dispatch.model.contract.role import Role
from dispatch.model.contract.worker import Config, Worker
from dispatch.model.errors import BadInput, Problem
from dispatch.model.fixtures import RUN_ID_MARK, is_recorded
from dispatch.model.workflow.evidence import make_evidence, shape_problems
from dispatch.model.workflow.plan import synthesized_refusal, works_after_synthesized
from dispatch.model.workflow.spec import Spec
from dispatch.snapshots.fixture_layouts import laid_out
from dispatch.snapshots.references import put_recorded_checkout

_LOGGED_PLAN_CHARS = 20_000

# An outcome, and where it came from.
Sourced = tuple[Outcome, str]


def refuse_synthesized(role: Role, card: Context, spec: Spec) -> Failed | None:
    """Live work does not begin on or after a result that a mock made up."""
    origin = spec.get("synthesized_from")
    if origin is None or card.mode != "live" or works_after_synthesized(role):
        return None
    return Failed("AFTER_SYNTHESIZED", synthesized_refusal(role, origin), cost_usd=0)


def dry_run(worker: Worker[Any], card: Context) -> Sourced:
    plan = worker.plan(card)
    # One card that stands for an unknown number of items is not counted.
    is_counted = worker.role.cost_per_card_usd is None and not card.stage.get("item_unknown")
    if is_counted and (estimate := worker.estimate(card, plan)):
        record = {"role": worker.role.name, "usd": estimate.usd, "leaves_out": list(estimate.leaves_out)}
        card.records(ESTIMATES).put(digest(card.path), record)
    return Completed("Planned; nothing was run.", plan), "plan"


def mock(call: Call, card: Context) -> Sourced:
    worker = call.prepared.worker
    config = worker.config
    if card.handle is None:
        # A template or a payload that would fail live should fail in rehearsal.
        plan = json.dumps(worker.plan(card), ensure_ascii=False, default=str)
        card.log(f"mock; live would do this: {plan[:_LOGGED_PLAN_CHARS]}")
    if config.complete_when_file and not config.complete_when_file.exists():
        since = card.handle or time.time()
        poll_after = min(max((time.time() - since) / 10, 0.2), 30)
        return Waiting("external", since, poll_after, f"until {config.complete_when_file} exists"), "run"
    file = _fixture_file(config, card.path)
    if file is None:
        card.attach_checkouts()
        return worker.synthesize(card) or _synthesize(card), "synthesized"
    outcome = _from_file(file, card, call)
    is_synthesized = isinstance(outcome, Completed) and outcome.synthesized
    return outcome, "synthesized" if is_synthesized else "fixture"


def _fixture_file(config: Config, path: str) -> Path | None:
    if config.mock_evidence_dir and (file := fixture_in(config.mock_evidence_dir, path)):
        return file
    return config.mock_evidence_file


def _from_file(file: Path, card: Context, call: Call) -> Completed | Failed:
    document = read_document(file)
    if is_recorded(document):
        return _replay(json.loads(json.dumps(document).replace(RUN_ID_MARK, card.run_id)), file, card, call)
    if problems := list(shape_problems(document)):
        raise BadInput(*(Problem(problem, file.name) for problem in problems))
    card.attach_checkouts()
    return Completed(document["summary"], make_evidence(card, document))


def _replay(fixture: dict[str, Any], file: Path, card: Context, call: Call) -> Completed | Failed:
    if fixture.get("input_hash") not in (None, input_hash(card)):
        message = (
            "this card's instruction or inputs have changed since its fixture was recorded. Record it again."
        )
        return Failed("FIXTURE_STALE", message)
    artifacts: dict[str, str] = {}
    for name, relative in fixture.get("artifacts", {}).items():
        if not is_safe_relative_path(relative):
            raise BadInput(Problem(f'the artifact "{relative}" is outside the fixture\'s folder', file.name))
        if checkout := fixture.get("checkouts", {}).get(name):
            call.save_blobs(partial(put_recorded_checkout, checkout, file.parent / relative))
            artifacts[name] = checkout
            continue
        layout = fixture.get("layouts", {}).get(name, {})
        copy = laid_out(file.parent / relative, layout, card.workdir / f"artifact-{len(artifacts)}")
        artifacts[name] = card.save(copy)
    if error := fixture.get("error"):
        return Failed(
            error["code"],
            error["message"],
            is_result=fixture.get("is_result", False),
            output=fixture.get("output"),
            artifacts=artifacts,
        )
    # Recording a made-up result does not make it true.
    synthesized = fixture.get("synthesized", False)
    return Completed(fixture.get("summary", ""), fixture.get("output"), artifacts, synthesized=synthesized)


def _synthesize(card: Context) -> Completed:
    summary = f"Synthesized evidence for {card.path}: no work was done."
    finding = {
        "claim": f"A synthesized finding of {card.path}.",
        "evidence": "None: this is a mock.",
        "source": "mock",
    }
    document = {
        "summary": summary,
        "verification_evidence": "None: this is a mock.",
        "warnings": ["synthesized in mock mode"],
        "fields": {"synthesized": True, "validation_status": "success", "findings": [finding]},
    }
    return Completed(summary, make_evidence(card, document))
