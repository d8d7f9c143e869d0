"""The `kernel-search` worker: a parent of the baselines, the conversations, and the last evaluations.

Each call works out what is due from its children and its archive, so it can go on from any point.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

from dispatch import (
    BadInput,
    Child,
    Completed,
    Context,
    NodePath,
    Outcome,
    Preflight,
    Result,
    Spawned,
    Worker,
    parse,
)
from dispatch.files import read_text, read_toml
from workers.base.children import Pause, await_children, may_pause, require_success, result_of
from workers.kernels.config import HELD_OUT, TaskConfig, report_problems
from workers.kernels.results.archive import Archive, entry_from_json, namespace_of, standing
from workers.kernels.search import prompts
from workers.kernels.search.evolution import choose_model, plan_next
from workers.kernels.search.settings import Evolution, Tables, label_of, weight_of
from workers.kernels.tasks.options import BUILT_IN, check_built_in
from workers.llm import ModelConfig, set_up_model

_CONVERSATION = "conversation-"
_ONE_CONVERSATION = Evolution(conversations=1, parallel=1)
_PASSED_ON_CODES = ("BASELINE_REJECTED", "ACCESS_REFUSED")
_CONTEXT_BYTES = 1 << 20


class SearchConfig(Tables, TaskConfig):
    # Kernaut's config TOML. Tables that are given here too override it, key by key.
    config_file: NodePath | None = None
    context: str = ""
    context_file: NodePath | None = None
    allow_unsandboxed: bool = False
    backends: dict[str, Any] = {}

    def gather_settings(self, resolve: Callable[[dict[str, Any]], ModelConfig]) -> None:
        """Bring in what the files hold, and leave every model in `ensemble`. Raises BadInput."""
        tables = self.model_dump(include=set(Tables.model_fields), exclude_unset=True)
        written = read_toml(self.config_file) if self.config_file else {}
        for name, own in tables.items():
            both = isinstance(own, dict) and isinstance(written.get(name), dict)
            written[name] = written[name] | own if both else own
        merged = parse(Tables, written, self.config_file or "")
        for name, table in merged:
            setattr(self, name, table)
        self.ensemble = list(merged.models(resolve))
        if self.context_file:
            self.context = f"{read_text(self.context_file, _CONTEXT_BYTES)}\n\n{self.context}".strip()
        self.llm = self.config_file = self.context_file = None

    def check_task(self, check: Preflight) -> None:
        super().check_task(check)
        if self.task in BUILT_IN and self.options.get("split", "train") != "train":
            raise BadInput(
                f'a search may see only the split "train". Give the other under the option "{HELD_OUT}".'
            )
        if self.task == "dataset" and self.options.keys() & {"test", "holdout"}:
            raise BadInput(
                "a search takes neither test nor holdout. To test its best kernel afterwards, run"
                " dispatch kernels predict on rows that have the target."
            )
        if HELD_OUT in self.options:
            check_built_in(self.task, self.training_options | self.options[HELD_OUT])


class KernelSearchWorker(Worker[SearchConfig]):
    config_type = SearchConfig
    queue = "kernels"
    coordinates = True

    def preflight(self, check: Preflight) -> None:
        config = self.config
        try:
            config.gather_options(self.path)
            config.gather_settings(lambda model: set_up_model(self, check, model, config.backends))
            config.check_task(check)
        except BadInput as error:
            report_problems(check, error)
            return

        def add_role(part: str, adapter: str, own: dict[str, Any], **more: Any) -> None:
            shared = config.model_dump(mode="json", include={"task", "execution", "cache"})
            definition = {"adapter": adapter, "config": shared | {"options": config.training_options} | own}
            check.add_role(self._role(part), {"queue": self.role.queue, **definition, **more})

        rounds = {"max_rounds": config.evolution.max_rounds} if config.evolution else {}
        conversation = config.model_dump(include={"context", "allow_unsandboxed"}) | {
            "models": config.ensemble,
            "campaign": config.campaign.model_dump() | rounds,
        }
        add_role("conversation", "kernel-conversation", conversation, limits=self.role.limits.model_dump())
        scoring = {"action": "evaluate", "seed": config.campaign.seed}
        add_role("best", "kernel", scoring)
        if config.baselines:
            add_role("baselines", "kernel", scoring | {"action": "baselines", "baselines": config.baselines})
        if HELD_OUT in config.options:
            # Only this role's snapshot has the held-out files, and it starts after the last conversation.
            add_role(
                "held-out",
                "kernel",
                scoring | {"options": config.training_options | config.options[HELD_OUT]},
            )

    def plan(self, card: Context) -> Any:
        config = self.config
        return {
            **config.model_dump(include={"task", "options", "baselines", "campaign", "evolution"}),
            "models": [label_of(model) for model in self._models()],
        }

    @may_pause
    def submit(self, card: Context) -> Outcome:
        archive = Archive(card.records(namespace_of(card.path)))
        self._score_baselines(card, archive)
        self._hold_conversations(card, archive)
        return self._finish(card, archive)

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)

    def _score_baselines(self, card: Context, archive: Archive) -> None:
        if not self.config.baselines or card.child(f"{_CONVERSATION}1"):
            return
        child = Child("baselines", self._role("baselines"), retries=2)
        await_children(card, [child])
        result = result_of(card, child)
        require_success([result], own_codes=_PASSED_ON_CODES)
        for verdict in result.output["baselines"]:
            archive.add(entry_from_json(verdict))

    def _hold_conversations(self, card: Context, archive: Archive) -> None:
        size = self.config.evolution or _ONE_CONVERSATION
        held = list(card.children(prefix=_CONVERSATION))
        # A conversation that really ran wrote to the archive as it went.
        for child in held:
            if child.state == "completed" and child.source != "run":
                for entry in child.output.get("entries", ()):
                    archive.add(entry_from_json(entry))
        running = sum(not child.is_finished for child in held)
        failed = [child for child in held if child.is_finished and child.state != "completed"]
        # Every conversation of that model would be refused alike, and a search without it is another search.
        refused = [child for child in failed if child.error and child.error["code"] == "ACCESS_REFUSED"]
        # One failure is a lost conversation. Mostly failures are a fault that more conversations would only repeat.
        is_failing = bool(refused) or 2 * len(failed) > len(held) - running
        due = 0 if is_failing else min(size.parallel - running, size.conversations - len(held))
        if running or due > 0:
            raise Pause(Spawned(list(self._plan(card, archive, held, due)), [len(held), running], wake="any"))
        if is_failing:
            require_success(refused or failed, own_codes=_PASSED_ON_CODES)

    def _plan(self, card: Context, archive: Archive, held: list[Result], count: int) -> Iterator[Child]:
        records = card.records(f"{namespace_of(card.path)}.plans")
        plans, entries = dict(records.scan()), archive.entries() if count > 0 else []
        results = [
            (plans[child.key]["model"], child.output["best_score"] if child.state == "completed" else None)
            for child in held
            if child.is_finished
        ]
        weights = [weight_of(model) for model in self._models()]
        for number in range(len(held) + 1, len(held) + count + 1):
            key, rng = f"{_CONVERSATION}{number}", random.Random(f"{self.config.campaign.seed}/{number}")
            assigned = [plan["model"] for plan in plans.values()]
            made: dict[str, Any] = {
                "model": choose_model(weights, assigned, results, self.config.bandit, rng)
            }
            if self.config.evolution:
                aim = plan_next(entries, [plan.get("niche") for plan in plans.values()], rng)
                made |= {
                    "niche": aim.niche,
                    "assignment": prompts.assignment(aim.niche, aim.parent, aim.inspirations),
                }
            # A plan made before a crash stands.
            plan = plans[key] = records.put(key, made)
            yield Child(
                key,
                self._role("conversation"),
                instruction=card.instruction,
                params={"model": plan["model"], "niche": plan.get("niche")},
                inputs={"assignment": plan.get("assignment", "")},
                retries=2,
            )

    def _finish(self, card: Context, archive: Archive) -> Outcome:
        output = standing(archive.entries())
        winners = {name: output[name] for name in ("best", "best_baseline") if output[name]}

        def evaluation_of(winner: dict[str, Any], part: str) -> Child:
            # Named by the candidate, since a retry of failed conversations may bring another winner.
            key = f"{part}-{winner['candidate_id']}"
            return Child(key, self._role(part), inputs={"candidate": winner["candidate"]}, retries=2)

        plotted = [evaluation_of(output["best"], "best")] if output["best"] else []
        tested = winners if HELD_OUT in self.config.options else {}
        held_out = {name: evaluation_of(winner, "held-out") for name, winner in tested.items()}
        children = [*plotted, *held_out.values()]
        # After a retry a later one may exist while an earlier one is new.
        missing = [child for child in children if card.child(child.key) is None]
        await_children(card, missing)
        require_success(result_of(card, child) for child in children)
        output[HELD_OUT] = {}
        for name, child in held_out.items():
            verdict = result_of(card, child).output
            output[HELD_OUT][name] = {
                key: verdict[key] for key in ("candidate_id", "name", "score", "detail")
            }
        output["conversations"] = [_row_of(child) for child in card.children(prefix=_CONVERSATION)]
        return Completed(_summary_of(output), output)

    def _role(self, part: str) -> str:
        return f"{self.role.name}.{part}"

    def _models(self) -> list[ModelConfig]:
        return [ModelConfig.model_validate(model) for model in self.config.ensemble]


def _row_of(conversation: Result) -> dict[str, Any]:
    outcome = {name: value for name, value in (conversation.output or {}).items() if name != "entries"}
    return {"stage": conversation.path, "state": conversation.state, **outcome, "error": conversation.error}


def _summary_of(output: dict[str, Any]) -> str:
    parts = [
        f"{label} {row['name']} scores {row['score']:.6g}"
        for label, row in (
            ("the best discovery", output["best"]),
            ("the best baseline", output["best_baseline"]),
        )
        if row
    ]
    if not output["best"]:
        parts.insert(0, "no discovery was accepted and scored")
    if lost := sum(each["state"] != "completed" for each in output["conversations"]):
        parts.append(f"{lost} of {len(output['conversations'])} conversations did not complete")
    endings = [each.get("ended_by") for each in output["conversations"]]
    for ending, how in (("max_tokens", "a reply that was cut off"), ("refusal", "a refusal")):
        if ending in endings:
            parts.append(f"{endings.count(ending)} of {len(endings)} conversations ended with {how}")
    return f"{output['candidates']} candidates: {'; '.join(parts)}"
