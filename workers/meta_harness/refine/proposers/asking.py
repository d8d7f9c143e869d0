"""One round's candidates: asks for proposals, and rejects those that are not worth a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dispatch import BadInput, Child, CodeFailed, Context
from workers.base.children import await_children, result_of
from workers.evaluation.trials import first_refusal
from workers.llm.errors import ACCESS_REFUSED
from workers.meta_harness.refine import folders, vetting
from workers.meta_harness.refine.bench import ONLY_PLANNED, Bench, access_refused
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.plan import Plan
from workers.meta_harness.refine.proposers import proposals
from workers.meta_harness.refine.proposers.history import write_history
from workers.meta_harness.refine.state import Candidate, Spending
from workers.pipelines.adapters.manifest import read_adapter

_RETRIES = 2
_CHECK_SECONDS = 300
_NOTE_CHARS = 500

_ROLE_INSTRUCTION = """\
Improve the adapter in the folder `candidate`: the files that an AI agent is given before it works on a task.
{prompt_file} is its prompt. The folder `history` holds every candidate tried so far, with its scores, the judge's
feedback and raw traces; start with its README.md. You are improving the one called {parent}.

Find out why its trials fail, then make one change that removes that cause, by editing `candidate` in place. The
change will be judged on other tasks, so remembering these tasks' answers gains nothing. This is proposal {number}
of {count} that are made side by side. End with one sentence that names the cause and the change.

{guidance}"""


class Offer(BaseModel):
    candidates: list[Candidate] = []
    spending: Spending = Spending()
    # Of the proposer's cards that did not complete.
    errors: list[str] = []


@dataclass
class Proposer:
    card: Context
    journal: Journal
    plan: Plan
    bench: Bench
    # The user's own check of a proposal.
    check: str | None

    def offer(self, number: int, parent: Candidate, earlier: Sequence[Candidate]) -> Offer:
        offer, answers = Offer(), []
        if self.plan.variants:
            # Each is a change to the baseline, whatever has won since.
            parent, start = earlier[0], (number - 1) * self.plan.candidates
            answers = list(map(proposals.answer_of, self.plan.variants[start:]))
        else:
            children = self._children(number, parent, earlier)
            await_children(self.card, children)
            results = [result_of(self.card, child) for child in children]
            if refusal := first_refusal(results):
                raise access_refused(self.card, refusal)
            for result in results:
                offer.spending += Spending(cards=1, usd=result.cost_usd)
                if result.source == "synthesized" and self.card.mode == "live":
                    offer.errors.append(
                        f"{result.path}: its role is a mock, and no trials are paid for on that"
                    )
                elif result.state == "completed":
                    answers += proposals.answers_in(result)
                else:
                    why = result.error["message"] if result.error else ONLY_PLANNED
                    offer.errors.append(f"{result.path}: {why}")
        for index, answer in enumerate(answers[: self.plan.candidates], start=1):
            blank = Candidate(id=f"r{number}-{index}", parent=parent.id, round=number)
            offer.candidates.append(self._vetted(blank, answer, parent, [*earlier, *offer.candidates]))
        return offer

    def _children(self, number: int, parent: Candidate, earlier: Sequence[Candidate]) -> list[Child]:
        def hand_over() -> dict[str, Any]:
            adapter = folders.copy_of(self.card, parent.adapter)
            history = write_history(self.card, self.bench, earlier, parent, self.plan.task_info)
            return {
                "folders": {proposals.CANDIDATE: self.card.save(adapter), "history": self.card.save(history)},
                "prompt_file": read_adapter(adapter).context_file.name,
            }

        handed = self.journal.once(f"history/{number}", hand_over)
        count, guidance = self.plan.candidates, self.plan.instruction
        shared = {"parent": parent.id, "params": parent.params, "prompt_file": handed["prompt_file"]}
        if self.bench.score_range not in (None, (0, 1)):
            shared["score_range"] = self.bench.score_range
        children = []
        # A function makes all of a round's proposals in one call.
        for index in range(1, 2 if self.plan.proposer == "function" else count + 1):
            inputs = shared | {"round": number, "number": index, "count": count}
            for_a_role = _ROLE_INSTRUCTION.format(**inputs, guidance=guidance).strip()
            children.append(
                Child(
                    f"propose/{number}/{index}",
                    self.plan.proposer_role,
                    instruction=for_a_role if self.plan.proposer == "role" else guidance,
                    inputs=inputs,
                    folders=handed["folders"],
                    retries=_RETRIES,
                    stop_codes=[ACCESS_REFUSED],
                )
            )
        return children

    def _vetted(
        self, candidate: Candidate, answer: proposals.Answer, parent: Candidate, earlier: Sequence[Candidate]
    ) -> Candidate:
        start, written = answer
        try:
            proposal = proposals.read_proposal(written)
            candidate.note = " ".join(proposal.note.split())[:_NOTE_CHARS]
            if proposal.params and self.plan.proposer == "role":
                # Params name the model's address and the agent's command line, which are the owner's to set.
                raise BadInput("a role may change only the adapter's files, not the agent's params")
            before = folders.copy_of(self.card, parent.adapter)
            after = proposals.applied(self.card, proposal, start or parent.adapter)
            candidate.adapter = parent.adapter
            if folders.changed_files(before, after):
                like = start if isinstance(start, Path) else parent.adapter
                candidate.adapter = folders.saved(self.card, after, like)
            candidate.params = parent.params | proposal.params
            candidate = candidate.hashed()
            if twin := next((each for each in earlier if each.hash == candidate.hash), None):
                raise BadInput(
                    "it changes nothing" if twin.id == parent.id else f"it is the same as {twin.id}"
                )
            # The user's own variants may differ from the baseline in any way.
            if problems := vetting.problems_of(after, None if self.plan.variants else before):
                raise BadInput(*problems)
            if problem := self._users_objection(self.card.save(after)):
                raise BadInput(problem)
        except BadInput as error:
            candidate.status, candidate.problem = "rejected", "; ".join(map(str, error.problems))[:2000]
        return candidate

    def _users_objection(self, adapter: str) -> str | None:
        if self.check is None or self.card.mode != "live":
            return None
        target = "workers.meta_harness.refine.proposers.request:call_check"
        try:
            objection: str | None = self.card.run(target, [self.check, adapter], timeout=_CHECK_SECONDS)
        except CodeFailed as error:
            return f"refine.check: {error}"
        return objection
