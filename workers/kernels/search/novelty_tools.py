"""The tools of novelty mode, in which an idea is formulated, staged and tuned before it is submitted."""

from functools import partial
from typing import Any

from pydantic import Field

from dispatch import BadInput, digest, unknown_name
from workers.kernels.candidates.files import with_checked_parameters
from workers.kernels.candidates.source_rules import is_same_program, source_problems
from workers.kernels.policies import NICHES
from workers.kernels.records import CandidateBundle, Formulation, Record
from workers.kernels.results.archive import Entry, Kind
from workers.kernels.search.tools import Answer, Arguments, Id, Program, Submission, Tools
from workers.kernels.tuning.space import Space, coordinates, with_values
from workers.kernels.tuning.trials import TuningTrial, run_trial, tune


class Idea(Formulation, Arguments):
    model_config = {"json_schema_extra": {"required": list(Formulation.model_fields)}}

    construction_niche: str = Field("", json_schema_extra={"enum": list(NICHES)})


class FormulatedSubmission(Submission):
    formulation_id: Id


class StagedProgram(Program):
    formulation_id: Id
    initial_parameters: dict[str, Any] = {}
    parameter_space: Space = Field({}, description="By dotted path into initial_parameters.")


class OneDraft(Arguments):
    draft_id: Id


class Setting(OneDraft):
    parameters: dict[str, Any] = Field(
        description="Values by dotted path. The others keep their initial values."
    )


class Optimisation(OneDraft):
    budget: int = Field(16, ge=1, le=64, description="Trials spread evenly over the space.")
    adaptive: int = Field(16, ge=0, le=64, description="Further trials, each chosen from the results so far.")


class ChosenTrial(OneDraft):
    trial_id: Id


class NoveltyTools(Tools):
    names = (
        "propose_formulation",
        "stage_candidate",
        "verify_staged_candidate",
        "evaluate_parameters",
        "optimize_parameters",
        "submit_staged_candidate",
        *Tools.names,
    )

    def propose_formulation(self, given: Idea) -> Answer:
        """State a kernel's idea before writing its code, and get the formulation_id that the code needs."""
        payload = {name: text.strip() for name, text in given.model_dump().items()}
        if missing := [name for name, text in payload.items() if not text]:
            raise BadInput(f"these are required: {', '.join(missing)}")
        if payload["construction_niche"] not in NICHES:
            raise BadInput(unknown_name("construction_niche", payload["construction_niche"], NICHES))
        return self._store("formulation", digest(payload)[:16], {"payload": payload})

    def submit_candidate(self, given: FormulatedSubmission) -> Answer:  # type: ignore[override]
        """Put a formulated kernel that needs no tuning in the archive, and get its candidate_id. Verify it next."""
        candidate = self._checked(self._candidate(given, given.parameters))
        self.archive.add(Entry(candidate))
        return {"candidate_id": candidate.candidate_id}

    def stage_candidate(self, given: StagedProgram) -> Answer:
        """Keep a program and the ranges of its parameters as a draft, to verify and tune before it is submitted."""
        self._checked(self._candidate(given, given.initial_parameters))
        # This raises BadInput for a path that does not fit the parameters.
        coordinates(given.parameter_space, given.initial_parameters)
        draft_id = digest(given.model_dump(exclude={"rationale"}))[:16]
        return self._store("draft", draft_id, given.model_dump())

    def verify_staged_candidate(self, given: OneDraft) -> Answer:
        """Verify a draft at its initial parameters."""
        draft = self._draft(given.draft_id)
        return self.scorer.verify(self._candidate(draft, draft.initial_parameters)).as_json()

    def evaluate_parameters(self, given: Setting) -> Answer:
        """Score a draft at one setting of its parameters, and get that trial's trial_id."""
        draft = self._draft(given.draft_id)
        candidate = self._candidate(draft, with_values(draft.initial_parameters, given.parameters))
        trial = run_trial(candidate, partial(self.score, as_trial=True), "manual", len(draft.parameter_space))
        return {"ok": trial.error is None, **self._store_trial(given.draft_id, trial)}

    def optimize_parameters(self, given: Optimisation) -> Answer:
        """Tune a draft over its parameter_space. It names parameters with no effect, or best at an edge."""
        draft = self._draft(given.draft_id)
        tuning = tune(
            self._candidate(draft, draft.initial_parameters),
            draft.parameter_space,
            partial(self.score, as_trial=True),
            self.scorer.executor,
            self.scorer.required_task.dataset.arrays()[0],
            budget=given.budget,
            adaptive=given.adaptive,
            seed=self.scorer.policy.seed,
            fits_amplitude=self.scorer.fits_amplitude,
        )
        by_score = sorted(tuning.trials, key=lambda trial: -trial.score)
        trials = [self._store_trial(given.draft_id, trial) for trial in by_score]
        if not tuning.best_first:
            raise BadInput(f"every trial failed, the first because {tuning.trials[0].error}")
        best = trials[0]
        return {
            "best_trial_id": best["trial_id"],
            "best_score": best["score"],
            "best_parameters": best["parameters"],
            "unused_parameters": tuning.unused,
            "at_edge": tuning.at_edge,
            "trial_count": len(trials),
            "trials": trials[:10],
        }

    def submit_staged_candidate(self, given: ChosenTrial) -> Answer:
        """Verify a draft at a trial's parameters and put it in the archive. Evaluate it next."""
        trial = self._load("trial", given.trial_id)
        if trial["draft_id"] != given.draft_id:
            raise BadInput(f"the trial {given.trial_id} belongs to the draft {trial['draft_id']}")
        candidate = self._candidate(self._draft(given.draft_id), trial["parameters"])
        evidence = self.scorer.verify(candidate, stressed=True)
        if failure := evidence.failure:
            raise BadInput(f"at these parameters it fails {failure.name}: {failure.detail}")
        self.archive.add(Entry(candidate, evidence))
        return {"candidate_id": candidate.candidate_id}

    def _checked(self, candidate: CandidateBundle) -> CandidateBundle:
        policy = self.scorer.required_task.novelty_policy
        if candidate.contract == "closure" and not (policy and policy.allow_closure):
            raise BadInput("a closure tree only combines known kernels: use another contract")
        if problems := source_problems(candidate.source, candidate.contract):
            raise BadInput(*problems)
        for parent_id in candidate.parents:
            parent = self.entry(parent_id).candidate
            if parent.contract == candidate.contract and is_same_program(parent.source, candidate.source):
                raise BadInput(
                    f"its code is that of its parent {parent.candidate_id}: change more than parameters"
                )
        return with_checked_parameters(candidate, "the candidate")

    def _candidate(
        self, program: StagedProgram | FormulatedSubmission, parameters: dict[str, Any]
    ) -> CandidateBundle:
        idea = self._load("formulation", program.formulation_id)["payload"]
        return CandidateBundle(
            **program.model_dump(include=set(Program.model_fields)), **idea, parameters=parameters
        )

    def _draft(self, draft_id: str) -> StagedProgram:
        return StagedProgram.model_validate(self._load("draft", draft_id), extra="ignore")

    def _store_trial(self, draft_id: str, trial: TuningTrial) -> Answer:
        shown = {
            "parameters": trial.parameters,
            "score": trial.score if trial.evaluation else None,
            "method": trial.method,
        }
        evaluation = trial.evaluation.as_json() if trial.evaluation else {"error": trial.error}
        trial_id = digest([draft_id, trial.parameters])[:16]
        self._store("trial", trial_id, shown | {"draft_id": draft_id, "evaluation": evaluation})
        answer: Answer = {"trial_id": trial_id, **shown}
        if trial.error:
            answer["error"] = trial.error
        return answer

    def _store(self, kind: Kind, key: str, content: Answer) -> Answer:
        self.archive.put(kind, key, {f"{kind}_id": key, **content, **Record().as_json()})
        return {f"{kind}_id": key}

    def _load(self, kind: Kind, key: str) -> Any:
        if (found := self.archive.get(kind, key)) is None:
            raise BadInput(f"the archive has no {kind} {key}")
        return found
