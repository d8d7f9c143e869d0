"""The part of the kernel workers that runs in a runner, with the task's code. Candidates run further in."""

import json
from functools import cache, partial
from typing import Any

from threadpoolctl import threadpool_limits

from dispatch import Context, digest, parse
from workers.kernels import plots
from workers.kernels.data import training_data
from workers.kernels.data.held_out import HeldOutRows
from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator
from workers.kernels.policies import Limits, VerificationPolicy
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.results.archive import Archive, Entry, namespace_of
from workers.kernels.results.conclusion import conclusion
from workers.kernels.results.verdicts import verdict_of
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.scorer import Scorer, policy_for
from workers.kernels.search.baselines import score_baselines
from workers.kernels.search.conversation import Conversation
from workers.kernels.search.safety import require_sandbox
from workers.kernels.search.settings import Campaign, label_of
from workers.kernels.tasks import Task, load_baselines, load_task
from workers.kernels.tasks.options import DatasetOptions
from workers.kernels.tuning import trials as tuning
from workers.kernels.tuning.space import ParameterSpec
from workers.kernels.verification import novelty
from workers.llm import ModelConfig, bound_to, make_model

Request = dict[str, Any]


def check_task(_: None, request: Request) -> None:
    load_task(request["task"], _executor(request), request["options"])


def check_sandbox(_: None, models: list[Any]) -> None:
    require_sandbox(map(ModelConfig.model_validate, models), KernelExecutor())


def verify(card: Context, request: Request) -> dict[str, Any]:
    scorer, candidate = _scorer(card, request), CandidateBundle.model_validate(request["candidate"])
    verdict = verdict_of(Entry(candidate, scorer.verify(candidate, stressed=request["stress"])))
    return verdict | {"cached": not scorer.misses}


def evaluate(card: Context, request: Request) -> dict[str, Any]:
    return _evaluated(
        card, _scorer(card, request), CandidateBundle.model_validate(request["candidate"]), request
    )


def tune(card: Context, request: Request) -> dict[str, Any]:
    scorer, candidate = _scorer(card, request), CandidateBundle.model_validate(request["candidate"])
    if not scorer.verify(candidate).can_be_scored:
        return _evaluated(card, scorer, candidate, request) | {"tuning": None}
    space = request["space"] and {path: parse(ParameterSpec, spec) for path, spec in request["space"].items()}
    done = tuning.tune(
        candidate,
        space,
        partial(scorer.evaluate, as_trial=True),
        scorer.executor,
        scorer.needed_task.dataset.arrays()[0],
        fits_amplitude=scorer.fits_amplitude,
        **{name: request[name] for name in ("budget", "adaptive", "seed")},
    )
    tuned = (candidate.with_parameters(trial.parameters) for trial in done.best_first)
    best = next((each for each in tuned if scorer.verify(each).can_be_scored), candidate)
    trials = [
        {
            "method": trial.method,
            "score": trial.evaluation and trial.evaluation.score,
            "trial_score": trial.evaluation and trial.score,
            "parameters": trial.parameters,
            "error": trial.error,
        }
        for trial in done.trials
    ]
    fixed = [trial.evaluation for trial in done.trials if trial.method in ("initial", "halton")]
    report = {
        "initial_score": trials[0]["score"],
        "halton_score": max((each.score for each in fixed if each), default=None),
        "unused_parameters": done.unused,
        "scale_parameters": done.only_scale,
        "not_tuned": done.not_tuned,
        "at_edge": done.at_edge,
        "space": {path: spec.model_dump(exclude_defaults=True) for path, spec in done.space.items()},
        "trials": trials,
    }
    return _evaluated(card, scorer, best, request) | {"tuning": report}


def baselines(card: Context, request: Request) -> dict[str, Any]:
    scorer = _scorer(card, request)
    given = [
        each
        for name in request["baselines"] or ["standard"]
        for each in load_baselines(name, scorer.task_for_baselines)
    ]
    try:
        entries = score_baselines(scorer, given)
    except KernelFailure as failure:
        return {"rejected": str(failure)}
    _attach_training_data(card, scorer.needed_task)
    rows = _held_out_rows(request)
    return {
        "baselines": [_scored_verdict(scorer, entry, rows) for entry in entries],
        "conclusion": conclusion(entries),
    }


def converse(card: Context, request: Request) -> dict[str, Any]:
    scorer, model = _scorer(card, request), ModelConfig.model_validate(request["model"])
    if not request["allow_unsandboxed"]:
        require_sandbox([model], scorer.executor)
    search, _, name = card.path.rpartition("/")
    archive = Archive(card.records(namespace_of(search)))
    conversation = Conversation(
        name, scorer, archive, Campaign(**request["campaign"]), card.params.get("niche")
    )
    with bound_to(card):
        outcome = conversation.hold(make_model(model), label_of(model), request["context"])
    card.attach("transcript.json", json.dumps(conversation.messages).encode())
    return outcome | {"entries": [entry.as_json() for entry in conversation.entries()]}


def _evaluated(card: Context, scorer: Scorer, candidate: CandidateBundle, request: Request) -> dict[str, Any]:
    evidence = scorer.verify(candidate, stressed=request["stress"])
    if not evidence.can_be_scored:
        return verdict_of(Entry(candidate, evidence)) | {"cached": not scorer.misses}
    entry = scorer.scored(Entry(candidate, evidence))
    verdict = _scored_verdict(scorer, entry, _held_out_rows(request)) | {"cached": not scorer.misses}
    if (evaluation := entry.evaluation) is None:
        return verdict
    _attach_training_data(card, scorer.needed_task)
    if (fingerprint := scorer.fingerprint(candidate)) is not None:
        distance, nearest = novelty.nearest(fingerprint)
        verdict |= {"novelty": distance, "novelty_band": novelty.band(distance), "nearest_kernel": nearest}
    if request["plot"] and (plot := scorer.plot(candidate, evaluation)):
        card.attach(plots.ARTIFACT, json.dumps(plot).encode())
    return verdict


def _scored_verdict(scorer: Scorer, entry: Entry, rows: HeldOutRows | None) -> dict[str, Any]:
    verdict = verdict_of(entry) | {"data_notes": scorer.needed_task.dataset.notes}
    if rows is None or entry.evaluation is None:
        return verdict
    try:
        return verdict | {"held_out": scorer.test(entry, rows)}
    except KernelFailure as failure:
        detail = f"it cannot predict the held-out rows: {failure}"
        return verdict | {"detail": detail, "feedback": detail, "passed": False}


def _held_out_rows(request: Request) -> HeldOutRows | None:
    options = request["options"]
    if request["task"] != "dataset" or not (options.get("test") or options.get("holdout")):
        return None
    return parse(DatasetOptions, options, "options").read()[1]


def _attach_training_data(card: Context, task: Task) -> None:
    if isinstance(task.evaluator, GaussianProcessEvaluator):
        kept = training_data.TrainingData(
            dataset=task.dataset, fixed_noises=list(task.evaluator.fixed_noises)
        )
    elif task.training_data:
        kept = training_data.TrainingData(dataset=task.training_data)
    else:
        return
    card.attach(training_data.ARTIFACT, kept.model_dump_json().encode())


def _scorer(card: Context, request: Request) -> Scorer:
    executor = _executor(request)
    # Keyed by the role too: `retry --refresh` may bring other options to the same card.
    passing = card.records(f"kernels.cache.{digest([card.path, card.fingerprint(card.role or '')])[:16]}")
    lasting = card.records("kernels.cache", shared=True) if request["cache"] else passing
    if request["task"] is None:
        policy = VerificationPolicy(input_dimension=request["dimension"], seed=request["seed"])
        return Scorer(executor, policy, None, lasting, passing)
    task = load_task(request["task"], executor, request["options"])
    return Scorer(executor, policy_for(task, request["seed"]), task, lasting, passing)


def _executor(request: Request) -> KernelExecutor:
    _use_one_thread()
    return KernelExecutor(Limits(**request["execution"]))


@cache
def _use_one_thread() -> None:
    """The fleet runs cards side by side. Threads of linear algebra on top would only fight over the same cores."""
    threadpool_limits(1)
