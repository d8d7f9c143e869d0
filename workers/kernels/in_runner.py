"""The part of the kernel workers that runs in a runner, with the task's code. Candidates run in a sandbox below it."""

import json
from functools import cache, partial

from threadpoolctl import threadpool_limits

from dispatch import Context, Refused, digest, parse
from workers.kernels import plots
from workers.kernels.data.datasets import TRAINING_DATA_ARTIFACT, TrainingData
from workers.kernels.data.held_out import HeldOutRows
from workers.kernels.evaluators.likelihood import GaussianProcessEvaluator
from workers.kernels.policies import Limits, VerificationPolicy
from workers.kernels.records import CandidateBundle, KernelFailure
from workers.kernels.requests import (
    BaselinesReply,
    BaselinesRequest,
    ConversationRequest,
    Document,
    ScoringRequest,
    TaskRequest,
    TuningRequest,
)
from workers.kernels.results.archive import Archive, Entry, namespace_of
from workers.kernels.results.conclusion import conclusion
from workers.kernels.results.search_output import ConversationOutput
from workers.kernels.results.verdicts import Verdict, verdict_of
from workers.kernels.sandbox.executor import KernelExecutor
from workers.kernels.scorer import Scorer, policy_for
from workers.kernels.search.baselines import score_baselines
from workers.kernels.search.conversation import Conversation
from workers.kernels.search.plans import plan_of
from workers.kernels.search.safety import require_sandbox
from workers.kernels.search.settings import Campaign, label_of
from workers.kernels.tasks import Task, load_baselines, load_task
from workers.kernels.tasks.options import DatasetOptions
from workers.kernels.tuning import trials
from workers.kernels.tuning.space import ParameterSpec
from workers.kernels.verification import novelty
from workers.llm import ModelConfig, bound_to, make_model


def check_task(_: None, request: TaskRequest) -> None:
    _load_task(request, _executor(request))


def check_bubblewrap(_: None, __: None) -> None:
    if not (isolation := KernelExecutor().isolation).bubblewrap:
        raise Refused(
            f"it needs a sandbox, and {isolation.why_not}. Install bubblewrap, or set sandbox: false."
        )


def check_sandbox(_: None, models: list[Document]) -> None:
    require_sandbox(map(ModelConfig.model_validate, models), KernelExecutor())


def verify(card: Context, request: ScoringRequest) -> Verdict:
    scorer = _scorer(card, request["task"], request["seed"], request["dimension"])
    candidate = CandidateBundle.model_validate(request["candidate"])
    verdict = verdict_of(Entry(candidate, scorer.verify(candidate, stressed=request["stress"])))
    verdict["cached"] = not scorer.cache_misses
    return verdict


def evaluate(card: Context, request: ScoringRequest) -> Verdict:
    scorer = _scorer(card, request["task"], request["seed"])
    return _evaluate(card, scorer, CandidateBundle.model_validate(request["candidate"]), request)


def tune(card: Context, request: TuningRequest) -> Verdict:
    scoring = request["scoring"]
    scorer = _scorer(card, scoring["task"], scoring["seed"])
    candidate = CandidateBundle.model_validate(scoring["candidate"])
    if not scorer.verify(candidate).can_be_scored:
        verdict = _evaluate(card, scorer, candidate, scoring)
        verdict["tuning"] = None
        return verdict
    space = None
    if request["space"] is not None:
        space = {path: parse(ParameterSpec, spec) for path, spec in request["space"].items()}
    tuning = trials.tune(
        candidate,
        space,
        partial(scorer.evaluate, as_trial=True),
        scorer.executor,
        scorer.required_task.dataset.arrays()[0],
        budget=request["budget"],
        adaptive=request["adaptive"],
        seed=scoring["seed"],
        fits_amplitude=scorer.fits_amplitude,
    )
    tuned = (candidate.with_parameters(trial.parameters) for trial in tuning.best_first)
    best = next((each for each in tuned if scorer.verify(each).can_be_scored), candidate)
    verdict = _evaluate(card, scorer, best, scoring)
    verdict["tuning"] = tuning.report()
    return verdict


def baselines(card: Context, request: BaselinesRequest) -> BaselinesReply:
    scorer = _scorer(card, request["task"], request["seed"])
    candidates = []
    for name in request["names"] or ["standard"]:
        candidates += load_baselines(name, scorer.task_for_baselines)
    try:
        entries = score_baselines(scorer, candidates)
    except KernelFailure as failure:
        return {"baselines": [], "conclusion": "", "rejected": str(failure)}
    _attach_training_data(card, scorer.required_task, request["task"])
    held_out = _held_out_rows(request["task"])
    verdicts = [_scored_verdict(scorer, entry, held_out) for entry in entries]
    return {"baselines": verdicts, "conclusion": conclusion(entries)}


def converse(card: Context, request: ConversationRequest) -> ConversationOutput:
    campaign = Campaign(**request["campaign"])
    scorer = _scorer(card, request["task"], campaign.seed)
    model = ModelConfig.model_validate(request["model"])
    if not request["allow_unsandboxed"]:
        require_sandbox([model], scorer.executor)
    search_path, _, name = card.path.rpartition("/")
    archive = Archive(card.records(namespace_of(search_path)))
    conversation = Conversation(name, scorer, archive, campaign, plan_of(card).get("niche"))
    with bound_to(card):
        output = conversation.run(make_model(model), label_of(model), request["context"])
    card.attach("transcript.json", json.dumps(conversation.messages).encode())
    output["entries"] = [entry.as_json() for entry in conversation.entries()]
    return output


def _evaluate(card: Context, scorer: Scorer, candidate: CandidateBundle, request: ScoringRequest) -> Verdict:
    evidence = scorer.verify(candidate, stressed=request["stress"])
    entry = Entry(candidate, evidence)
    if evidence.can_be_scored:
        entry = scorer.scored(entry)
        verdict = _scored_verdict(scorer, entry, _held_out_rows(request["task"]))
    else:
        verdict = verdict_of(entry)
    verdict["cached"] = not scorer.cache_misses
    if entry.evaluation is None:
        return verdict
    _attach_training_data(card, scorer.required_task, request["task"])
    fingerprint = scorer.fingerprint(candidate)
    if fingerprint is not None:
        distance, nearest = novelty.nearest(fingerprint)
        verdict["novelty"] = distance
        verdict["novelty_band"] = novelty.band(distance)
        verdict["nearest_kernel"] = nearest
    plot = scorer.plot(candidate, entry.evaluation) if request["plot"] else None
    if plot:
        card.attach(plots.ARTIFACT, json.dumps(plot).encode())
    return verdict


def _scored_verdict(scorer: Scorer, entry: Entry, held_out: HeldOutRows | None) -> Verdict:
    verdict = verdict_of(entry)
    verdict["data_notes"] = scorer.required_task.dataset.notes
    if held_out is None or entry.evaluation is None:
        return verdict
    try:
        verdict["held_out"] = scorer.held_out_accuracy(entry, held_out)
    except KernelFailure as failure:
        detail = f"it cannot predict the held-out rows: {failure}"
        verdict.update({"detail": detail, "feedback": detail, "passed": False})
    return verdict


def _held_out_rows(request: TaskRequest) -> HeldOutRows | None:
    options = request["options"]
    if request["task"] != "dataset" or not (options.get("test") or options.get("holdout")):
        return None
    _, held_out = parse(DatasetOptions, options, "options").read()
    return held_out


def _attach_training_data(card: Context, task: Task, request: TaskRequest) -> None:
    if isinstance(task.evaluator, GaussianProcessEvaluator):
        dataset = task.dataset
        if request["task"] == "dataset" and request["options"].get("holdout"):
            # A holdout only tests the kernel. A forecast must not lack those rows, which may be the latest.
            dataset, _ = parse(DatasetOptions, request["options"] | {"holdout": None}, "options").read()
        training = TrainingData(dataset=dataset, fixed_noises=list(task.evaluator.fixed_noises))
    elif task.training_data:
        training = TrainingData(dataset=task.training_data)
    else:
        return
    card.attach(TRAINING_DATA_ARTIFACT, training.model_dump_json().encode())


def _scorer(card: Context, request: TaskRequest, seed: int, dimension: int = 2) -> Scorer:
    executor = _executor(request)
    # The role is part of the key, because `retry --refresh` may bring other options to the same card.
    card_key = digest([card.path, card.fingerprint(card.role or "")])[:16]
    within_run = card.records(f"kernels.cache.{card_key}")
    across_runs = card.records("kernels.cache", shared=True) if request["cache"] else within_run
    task = _load_task(request, executor)
    policy = policy_for(task, seed) if task else VerificationPolicy(input_dimension=dimension, seed=seed)
    return Scorer(executor, policy, task, across_runs, within_run)


def _load_task(request: TaskRequest, executor: KernelExecutor) -> Task | None:
    if request["task"] is None:
        return None
    return load_task(request["task"], executor, request["options"])


def _executor(request: TaskRequest) -> KernelExecutor:
    _use_one_thread()
    return KernelExecutor(Limits(**request["execution"]))


@cache
def _use_one_thread() -> None:
    """The fleet runs cards side by side. Threads of linear algebra on top would only fight over the same cores."""
    threadpool_limits(1)
