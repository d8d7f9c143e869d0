"""One round's candidates: asks for proposals, and rejects those that are not worth a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from pydantic import BaseModel

from dispatch import BadInput, Child, CodeFailed, Context, Result
from dispatch.files import read_text
from workers.base.children import await_children, result_of
from workers.evaluation.trials import first_refusal
from workers.llm.errors import ACCESS_REFUSED
from workers.meta_harness.refine.candidates import folders
from workers.meta_harness.refine.candidates.checks import problems_of
from workers.meta_harness.refine.candidates.scorer import CandidateScorer, access_refused
from workers.meta_harness.refine.candidates.totals import ONLY_PLANNED
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.planning.plan import RefinementPlan
from workers.meta_harness.refine.proposers import calls, proposals
from workers.meta_harness.refine.proposers.history import write_history
from workers.meta_harness.refine.proposers.proposals import ProposerAnswer
from workers.meta_harness.refine.proposers.request import ProposerInputs
from workers.meta_harness.refine.state import Candidate, Spending
from workers.pipelines.adapters.manifest import read_adapter
from workers.pipelines.prompt_adapters import refuse_other_fields, replaced_by

_RETRIES = 2
_CHECK_SECONDS = 300
_NOTE_CHARS = 500
_PROBLEM_CHARS = 2000

_ROLE_INSTRUCTION = """\
Improve the adapter in the folder `candidate`: the files that an AI agent is given before it works on a task.
{prompt_file} is its prompt. The folder `history` holds every candidate tried so far, with its scores, the judge's
feedback and raw traces; start with its README.md. You are improving the one called {parent}.

Find out why its trials fail, then make one change that removes that cause, by editing `candidate` in place. The
change will be judged on other tasks, so remembering these tasks' answers gains nothing. This is proposal {number}
of {count} that are made side by side. End with one sentence that names the cause and the change.

{guidance}"""

_TEMPLATE_GUIDANCE = "The prompt is a template. Keep each of its fields in braces, and add no others."


class Offer(BaseModel):
    candidates: list[Candidate] = []
    spending: Spending = Spending()
    # Of the proposer's cards that did not complete.
    errors: list[str] = []


class _ProposerFiles(TypedDict):
    # References, by the names under which the proposer's cards get them.
    folders: dict[str, str]
    prompt_file: str


@dataclass
class Proposer:
    card: Context
    journal: Journal
    plan: RefinementPlan
    scorer: CandidateScorer
    # The user's own check of a proposal.
    check: str | None

    def offer(self, round_number: int, parent: Candidate, earlier: Sequence[Candidate]) -> Offer:
        """`earlier` are all the candidates so far, of which the first is the baseline."""
        offer = Offer()
        answers: list[ProposerAnswer] = []
        if self.plan.variants:
            # Each is a change to the baseline, whatever has won since.
            parent = earlier[0]
            used = (round_number - 1) * self.plan.candidates
            answers = [proposals.answer_of(variant) for variant in self.plan.variants[used:]]
        else:
            for result in self._ask(round_number, parent, earlier):
                offer.spending += Spending(cards=1, usd=result.cost_usd)
                if reason := self._why_unusable(result):
                    offer.errors.append(f"{result.path}: {reason}")
                else:
                    answers += proposals.answers_in(result)
        for index, answer in enumerate(answers[: self.plan.candidates], start=1):
            candidate = Candidate(id=f"r{round_number}-{index}", parent=parent.id, round=round_number)
            try:
                self._build_and_check(candidate, answer, parent, [*earlier, *offer.candidates])
            except BadInput as error:
                candidate.set_aside("rejected", "; ".join(map(str, error.problems))[:_PROBLEM_CHARS])
            offer.candidates.append(candidate)
        return offer

    @property
    def _template(self) -> str:
        """The agent's own, if that is what the search improves."""
        own = self.plan.own_prompt
        is_improved = own and own.replaces == "message" and "adapter" not in self.card.folders
        return own.text if own and is_improved else ""

    def _ask(self, round_number: int, parent: Candidate, earlier: Sequence[Candidate]) -> list[Result]:
        """Spawns the proposer's cards, and pauses until they have finished."""
        files = self.journal.once(f"history/{round_number}", lambda: self._save_files(parent, earlier))
        # A function makes all of a round's proposals in one call.
        count = 1 if self.plan.proposer == "function" else self.plan.candidates
        children = [self._child(round_number, index, parent, files) for index in range(1, count + 1)]
        await_children(self.card, children)
        results = [result_of(self.card, child) for child in children]
        if refusal := first_refusal(results):
            raise access_refused(self.card, refusal)
        return results

    def _save_files(self, parent: Candidate, earlier: Sequence[Candidate]) -> _ProposerFiles:
        adapter = folders.copy_of(self.card, parent.adapter)
        history = write_history(self.card, self.scorer, earlier, parent, self.plan.task_info)
        return {
            "folders": {proposals.CANDIDATE: self.card.save(adapter), "history": self.card.save(history)},
            "prompt_file": read_adapter(adapter).context_file.name,
        }

    def _child(self, round_number: int, index: int, parent: Candidate, files: _ProposerFiles) -> Child:
        inputs = ProposerInputs(
            parent=parent.id,
            params=parent.params,
            prompt_file=files["prompt_file"],
            round=round_number,
            number=index,
            count=self.plan.candidates,
        )
        if self.scorer.score_range and self.scorer.score_range != (0, 1):
            inputs["score_range"] = self.scorer.score_range
        instruction = self.plan.instruction
        if self._template and self.plan.proposer != "function":
            instruction = f"{instruction}\n\n{_TEMPLATE_GUIDANCE}".strip()
        if self.plan.proposer == "role":
            instruction = _ROLE_INSTRUCTION.format(**inputs, guidance=instruction).strip()
        return Child(
            f"propose/{round_number}/{index}",
            self.plan.proposer_role,
            instruction=instruction,
            inputs=inputs,
            folders=files["folders"],
            retries=_RETRIES,
            stop_codes=[ACCESS_REFUSED],
        )

    def _why_unusable(self, result: Result) -> str | None:
        if result.source == "synthesized" and self.card.mode == "live":
            return "its role is a mock, and no trials are paid for on that"
        if result.state == "completed":
            return None
        if result.error:
            return str(result.error["message"] or result.error["code"])
        return ONLY_PLANNED

    def _build_and_check(
        self, candidate: Candidate, answer: ProposerAnswer, parent: Candidate, earlier: Sequence[Candidate]
    ) -> None:
        """Raises BadInput for a candidate that is not worth a trial. What was filled in stays, for the history."""
        proposal = proposals.read_proposal(answer.written)
        candidate.note = " ".join(proposal.note.split())[:_NOTE_CHARS]
        if proposal.params and self.plan.proposer == "role":
            # Params name the model's address and the agent's command line, which are the owner's to set.
            raise BadInput("a role may change only the adapter's files, not the agent's params")
        before = folders.copy_of(self.card, parent.adapter)
        start = answer.folder or parent.adapter
        if replaced_by(before):
            setting = self.plan.own_prompt.setting if self.plan.own_prompt else None
            if setting in proposal.params:
                raise BadInput(f"params.{setting} would have no effect. Propose the new text as `prompt`.")
            if isinstance(start, Path) and start.is_file():
                # A listed prompt file takes the place of the agent's prompt, as the baseline's text does.
                proposal.prompt = read_text(start) if proposal.prompt is None else proposal.prompt
                start = parent.adapter
        after = proposals.apply_proposal(self.card, proposal, start)
        candidate.adapter = parent.adapter
        if folders.changed_files(before, after):
            # A listed variant keeps its own form, as a file or a folder. Any other takes its parent's.
            original = start if isinstance(start, Path) else parent.adapter
            candidate.adapter = folders.save_adapter(self.card, after, original)
        candidate.params = parent.params | proposal.params
        candidate.set_hash()

        if same := next((each for each in earlier if each.hash == candidate.hash), None):
            raise BadInput("it changes nothing" if same.id == parent.id else f"it is the same as {same.id}")
        # The user's own variants may differ from the baseline in any way.
        if problems := problems_of(after, None if self.plan.variants else before):
            raise BadInput(*problems)
        if self._template and replaced_by(after):
            refuse_other_fields(read_adapter(after).context(), self._template)
        if objection := self._users_objection(after):
            raise BadInput(objection)

    def _users_objection(self, folder: Path) -> str | None:
        if self.check is None or self.card.mode != "live":
            return None
        request = calls.AdapterCheck(function=self.check, adapter=self.card.save(folder))
        try:
            return calls.call_check(self.card, request, timeout=_CHECK_SECONDS)
        except CodeFailed as error:
            return f"refine.check: {error}"
