"""The cards of a trial: one acts on the task, and one for each judge scores the answer."""

from collections.abc import Mapping
from typing import Any

from dispatch import Child, Context, Take, digest
from workers.evaluation.design import Reuse
from workers.evaluation.harbor.task_folders import ARCHIVE
from workers.evaluation.suite import Judge, Suite
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trials import judge_part, trial_key
from workers.llm.errors import ACCESS_REFUSED
from workers.pipelines.outputs import RESULT_CODES


class TrialCards:
    """With `reuse`, a trial that has completed anywhere in the store is not run again.

    `earlier` then says more exactly what may answer for an acting card.
    """

    def __init__(
        self, card: Context, suite: Suite, *, reuse: bool = False, earlier: Reuse = "completed"
    ) -> None:
        self._earlier = earlier
        self._card = card
        self._suite = suite
        self._has_moving_ids = reuse and suite.copy_numbers is not None
        # By their tasks' ids, the archives that have been saved.
        self._archives: dict[str, str] = {}
        # Of the roles whose results may be reused.
        self._fingerprints: dict[str, str] = {}
        if reuse:
            roles = {suite.acting_role, *suite.judging_roles} - set(suite.unrepeatable_roles)
            self._fingerprints = {role: card.fingerprint(role) for role in roles}
        # What every card of a trial does when it fails, as arguments of Child.
        self._on_failure: dict[str, Any] = {
            "retries": suite.retries,
            "backoff_ms": suite.backoff_ms,
            "result_codes": RESULT_CODES,
            "stop_codes": [ACCESS_REFUSED],
        }

    def trial(
        self,
        task: Task,
        repeat: int,
        adapter: str | None,
        *,
        prefix: str = "",
        params: Mapping[str, Any] | None = None,
    ) -> list[Child]:
        """The cards PREFIX + TASK/REPEAT/act, .../judge and, for each further judge, .../judge.NAME.

        `adapter` is a folder's reference, and `params` are laid over the agent's own.
        """
        key = prefix + trial_key(task["id"], repeat)
        prompt = self._suite.briefing
        shown = self._suite.shown(task)
        acting_cache_key = self._acting_cache_key(task, repeat, adapter, params or {})
        acting = Child(
            f"{key}/act",
            self._suite.acting_role,
            instruction=prompt.instruction(shown) if prompt else "",
            params=self._acting_params(task, params),
            folders={"adapter": adapter} if adapter else {},
            item=prompt.item(shown) if prompt else shown,
            cache_key=acting_cache_key,
            reuse=self._earlier,
            key_covers_item=self._has_moving_ids,
            **self._on_failure,
        )
        answer = {
            "result": Take(acting.key, "output"),
            "summary": Take(acting.key, "summary"),
            "artifacts": Take(acting.key, "artifacts"),
        }
        return [acting, *self.judging(key, task, answer, acting_cache_key)]

    def judging(
        self, key: str, task: Task, inputs: Mapping[str, Any], acting_cache_key: str | None = None
    ) -> list[Child]:
        suite = self._suite
        judges = {"judge": Judge(role=suite.judging_role, instruction=suite.judging_instruction)}
        judges |= {judge_part(name): judge for name, judge in suite.other_judges.items()}
        return [
            Child(
                f"{key}/{part}",
                judge.role,
                instruction=judge.instruction,
                # A low score is this card's finding, not its failure.
                params={"on_fail": "continue"},
                inputs=inputs,
                item=task,
                cache_key=self._judging_cache_key(judge, acting_cache_key),
                # A judge's error is no score, so there is no harm in trying again.
                reuse="nothing" if self._earlier == "nothing" else "completed",
                key_covers_item=self._has_moving_ids,
                **self._on_failure,
            )
            for part, judge in judges.items()
        ]

    def _acting_params(self, task: Task, agent_params: Mapping[str, Any] | None) -> dict[str, Any]:
        params: dict[str, Any] = {"agent_params": agent_params} if agent_params else {}
        if archive := self._suite.task_archives.get(task["id"]):
            if task["id"] not in self._archives:
                self._archives[task["id"]] = self._card.save(archive)
            params[ARCHIVE] = {"reference": self._archives[task["id"]], "hash": task["files"]}
        return params

    def _acting_cache_key(
        self, task: Task, repeat: int, adapter: str | None, params: Mapping[str, Any]
    ) -> str | None:
        agent = self._fingerprints.get(self._suite.acting_role)
        if not agent:
            return None
        prompt = self._suite.briefing.model_dump() if self._suite.briefing else None
        seen: list[Any] = [self._suite.reusable(task), self._suite.hidden_fields]
        if "model" in params:
            # It is looked up only when the card runs.
            seen.append(self._suite.backends_digest)
        return digest(["act", agent, prompt, adapter, params, *seen, repeat])

    def _judging_cache_key(self, judge: Judge, acting_key: str | None) -> str | None:
        """A verdict can be reused only together with the answer."""
        fingerprint = self._fingerprints.get(judge.role)
        return digest(["judge", fingerprint, acting_key]) if fingerprint and acting_key else None
