"""The parent behind a task with `revise`: the task's role checks each try, and its feedback makes the next.

The checking role gets the try as the input `result`, and answers {"passed": bool, "feedback": text}.
"""

from typing import Any

from dispatch import Child, Config, Context, Failed, Outcome, Spawned, Worker
from workers.basic import tries
from workers.basic.answers import verdict_in


class ReviseWorker(Worker[Config]):
    coordinates = True

    def plan(self, card: Context) -> Any:
        return {"checked_by": card.role, "instruction": card.instruction, **card.stage["revise"]}

    def submit(self, card: Context) -> Outcome:
        latest = tries.latest_try(card)
        if outcome := tries.unfinished(card, latest):
            return outcome
        key = f"check-{latest.number}"
        if (verdict := card.child(key)) is None:
            return _check(card, latest, key)
        verdict = [verdict, *card.children(prefix=f"{key}-attempt-")][-1]
        if outcome := tries.waiting_or_failed([verdict]):
            return outcome
        answer = verdict_in(verdict.output, judged=latest.result.output)
        if verdict.source in ("synthesized", "plan") or answer.get("passed") is True:
            return tries.accept(latest)
        if answer.get("passed") is False:
            feedback = str(answer.get("feedback") or verdict.summary)
            return tries.next_try(card, latest, feedback, after=[verdict.key])
        # The check has completed, so a retry does not reopen it. Each further attempt asks once more.
        again = f"{key}-attempt-{card.attempt}"
        if card.attempt > 1 and verdict.key != again:
            return _check(card, latest, again)
        message = f'{verdict.path} should return {{"passed": true or false, "feedback": "..."}}'
        return Failed("NO_VERDICT", message, retryable=True)

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)


def _check(card: Context, latest: tries.Try, key: str) -> Spawned:
    checked = tries.cards_of(card, latest.number)
    check = Child(
        key,
        card.role,
        inputs={"result": tries.shown(latest.result)},
        after=[child.key for child in checked],
        like=card.path,
        stage={"checks": latest.path},
    )
    return Spawned([check])
