"""The parent behind a task with `revise`: the task's role checks each try, and its feedback makes the next.

The checking role gets the try as the input `result`, and answers {"passed": bool, "feedback": text}.
"""

from typing import Any

from dispatch import Child, Config, Context, Failed, Outcome, Spawned, Take, Worker
from workers.basic import tries
from workers.basic.answers import object_with


class ReviseWorker(Worker[Config]):
    coordinates = True

    def plan(self, card: Context) -> Any:
        return {"checked_by": card.role, "instruction": card.instruction, **card.stage["revise"]}

    def submit(self, card: Context) -> Outcome:
        number, latest = tries.latest_try(card)
        verdict = card.child(f"check-{number}")
        for child in filter(None, [latest, verdict]):
            if not tries.is_settled(child):
                return Spawned(handle=child.path)
            if child.state not in ("completed", "planned"):
                return tries.failure_of(child)
        if verdict is None:
            # Inputs that the stage takes from the first try must come from the latest.
            retaken = {
                name: Take(latest.key, part)
                for name, part in card.stage["revise"]["inputs"].items()
                if number > 1
            }
            inputs = retaken | {"result": tries.shown(latest)}
            return Spawned(
                [Child(f"check-{number}", card.role, inputs=inputs, like=card.path, checks=latest.path)]
            )
        answer = object_with(verdict.output, "passed")
        if verdict.source in ("synthesized", "plan") or answer.get("passed") is True:
            return tries.accept(latest)
        if answer.get("passed") is not False:
            return Failed(
                "NO_VERDICT", f'{verdict.path} should return {{"passed": true or false, "feedback": "..."}}'
            )
        again = tries.next_try(card, number, latest, str(answer.get("feedback") or verdict.summary))
        return again if isinstance(again, Failed) else Spawned([again])

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)
