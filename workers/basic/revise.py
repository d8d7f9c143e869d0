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
            checked = tries.cards_of(card, latest.number)
            check = Child(
                key,
                card.role,
                inputs={"result": tries.shown(latest.result)},
                after=[child.key for child in checked],
                like=card.path,
                stage={"checks": latest.path},
            )
            # The try's cards exist. Naming them again binds the check to them, whichever version spawned them.
            return Spawned([*checked, check])
        if outcome := tries.waiting_or_failed([verdict]):
            return outcome
        answer = verdict_in(verdict.output, judged=latest.result.output)
        if verdict.source in ("synthesized", "plan") or answer.get("passed") is True:
            return tries.accept(latest)
        if answer.get("passed") is not False:
            return Failed(
                "NO_VERDICT", f'{verdict.path} should return {{"passed": true or false, "feedback": "..."}}'
            )
        return tries.next_try(card, latest, str(answer.get("feedback") or verdict.summary), after=[key])

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)
