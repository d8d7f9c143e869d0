"""The `kernel-search` worker: a parent of the baselines, the conversations, and the last evaluations.

Each call works out what is due from its children and its archive, so it can go on from any point.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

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
from workers.kernels.requests import BASELINE_REJECTED
from workers.kernels.results.archive import Archive, entry_from_json, namespace_of
from workers.kernels.results.search_output import (
    BestRow,
    ConversationRow,
    HeldOutScore,
    SearchOutput,
    child_role,
    leaderboard,
    search_summary,
    winners_of,
)
from workers.kernels.results.verdicts import Verdict
from workers.kernels.search import prompts
from workers.kernels.search.evolution import choose_model, plan_next
from workers.kernels.search.plans import PLAN, ConversationPlan
from workers.kernels.search.settings import Evolution, Tables, label_of, weight_of
from workers.kernels.tasks.options import BUILT_IN_TASKS, check_built_in
from workers.llm import ModelConfig, set_up_model
from workers.llm.errors import ACCESS_REFUSED

_CONVERSATION = "conversation-"
_ONE_CONVERSATION = Evolution(conversations=1, parallel=1)
# When a child fails with one of these codes, the search fails with the same.
_PASSED_ON_CODES = (BASELINE_REJECTED, ACCESS_REFUSED)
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
        for name, override in tables.items():
            if isinstance(override, dict) and isinstance(written.get(name), dict):
                written[name] |= override
            else:
                written[name] = override
        merged = parse(Tables, written, self.config_file or "")
        for name, table in merged:
            setattr(self, name, table)
        self.ensemble = list(merged.models(resolve))
        if self.context_file:
            self.context = f"{read_text(self.context_file, _CONTEXT_BYTES)}\n\n{self.context}".strip()
        # Their content is now in the other fields, so no node needs the files.
        self.llm = self.config_file = self.context_file = None

    @property
    def held_out_options(self) -> dict[str, Any]:
        return {**self.training_options, **self.options[HELD_OUT]}

    def check_task(self, check: Preflight) -> None:
        super().check_task(check)
        if self.task in BUILT_IN_TASKS and self.options.get("split", "train") != "train":
            raise BadInput(
                f'a search may see only the split "train". Give the other under the option "{HELD_OUT}".'
            )
        if self.task == "dataset" and self.options.keys() & {"test", "holdout"}:
            raise BadInput(
                "a search takes neither test nor holdout. To test its best kernel afterwards, run"
                " dispatch kernels predict on rows that have the target."
            )
        if HELD_OUT in self.options:
            check_built_in(self.task, self.held_out_options)


class KernelSearchWorker(Worker[SearchConfig]):
    config_type = SearchConfig
    queue = "kernels"
    coordinates = True
    has_own_sandbox = True

    def preflight(self, check: Preflight) -> None:
        config = self.config
        try:
            config.gather_options(self.path)
            config.gather_settings(lambda model: set_up_model(self, check, model, config.backends))
            config.check_task(check)
        except BadInput as error:
            report_problems(check, error)
            return

        self._add_child_roles(check)

    def _add_child_roles(self, check: Preflight) -> None:
        config = self.config
        task_config = config.model_dump(mode="json", include={"task", "execution", "cache"})
        task_config["options"] = config.training_options

        def add_role(part: str, adapter: str, own_config: dict[str, Any], **role_keys: Any) -> None:
            role = {"queue": self.role.queue, "adapter": adapter, "config": task_config | own_config}
            check.add_role(self._role(part), role | role_keys)

        conversation = config.model_dump(include={"context", "allow_unsandboxed"})
        conversation["models"] = config.ensemble
        conversation["campaign"] = config.campaign.model_dump()
        if config.evolution:
            conversation["campaign"]["max_rounds"] = config.evolution.max_rounds
        add_role("conversation", "kernel-conversation", conversation, limits=self.role.limits.model_dump())

        scoring = {"action": "evaluate", "seed": config.campaign.seed}
        add_role("best", "kernel", scoring)
        if config.baselines:
            add_role("baselines", "kernel", scoring | {"action": "baselines", "baselines": config.baselines})
        if HELD_OUT in config.options:
            # Only this role's snapshot has the held-out files, and it starts after the last conversation.
            add_role("held-out", "kernel", scoring | {"options": config.held_out_options})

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
        self._run_conversations(card, archive)
        return self._finish(card, archive)

    def poll(self, card: Context) -> Outcome:
        return self.submit(card)

    def _score_baselines(self, card: Context, archive: Archive) -> None:
        # Once the first conversation exists, the baselines are already in the archive.
        if not self.config.baselines or card.child(f"{_CONVERSATION}1"):
            return
        child = Child("baselines", self._role("baselines"), retries=2)
        await_children(card, [child])
        result = result_of(card, child)
        require_success([result], own_codes=_PASSED_ON_CODES)
        for verdict in result.output["baselines"]:
            archive.add(entry_from_json(verdict))

    def _run_conversations(self, card: Context, archive: Archive) -> None:
        """Keeps `parallel` conversations going, and pauses until the last has ended."""
        started = list(card.children(prefix=_CONVERSATION))
        _archive_reused_results(started, archive)
        finished = [child for child in started if child.is_finished]
        running = len(started) - len(finished)
        fatal = _fatal_failures(finished)
        size = self.config.evolution or _ONE_CONVERSATION
        due = 0 if fatal else min(size.parallel - running, size.conversations - len(started))
        if running or due > 0:
            children = list(self._next_conversations(card, archive, started, due))
            raise Pause(Spawned(children, handle=[len(started), running], wake="any"))
        require_success(fatal, own_codes=_PASSED_ON_CODES)

    def _next_conversations(
        self, card: Context, archive: Archive, started: list[Result], count: int
    ) -> Iterator[Child]:
        if count <= 0:
            return
        stored_plans = card.records(f"{namespace_of(card.path)}.plans")
        plans: dict[str, ConversationPlan] = dict(stored_plans.scan())
        entries = archive.entries()
        results = [(plans[child.key]["model"], _best_score(child)) for child in started if child.is_finished]
        weights = [weight_of(model) for model in self._models()]
        first = len(started) + 1
        for number in range(first, first + count):
            rng = random.Random(f"{self.config.campaign.seed}/{number}")
            assigned = [earlier["model"] for earlier in plans.values()]
            plan = ConversationPlan(model=choose_model(weights, assigned, results, self.config.bandit, rng))
            if self.config.evolution:
                niches = [earlier["niche"] for earlier in plans.values() if "niche" in earlier]
                assignment = plan_next(entries, niches, rng)
                plan["niche"] = assignment.niche
                plan["assignment"] = prompts.assignment(
                    assignment.niche, assignment.parent, assignment.inspirations
                )
            key = f"{_CONVERSATION}{number}"
            # If a plan was stored before a crash, `put` keeps that one and returns it.
            plan = stored_plans.put(key, plan)
            plans[key] = plan
            yield self._conversation(card, key, plan)

    def _conversation(self, card: Context, key: str, plan: ConversationPlan) -> Child:
        child = Child(key, self._role("conversation"), instruction=card.instruction, retries=2)
        if self.config.evolution and self.config.evolution.parallel > 1:
            # The plan depends on which conversations happened to end first, and a replay's end in another order.
            # A fixture is held to a card's params and inputs, but not to its stage.
            return replace(child, stage={PLAN: plan})
        params = {"model": plan["model"], "niche": plan.get("niche")}
        return replace(child, params=params, inputs={"assignment": plan.get("assignment", "")})

    def _finish(self, card: Context, archive: Archive) -> Outcome:
        """Evaluates the best discovery again, for its plot, and the winners on held-out data if there is any."""
        leaders = leaderboard(archive.entries())
        children = []
        if leaders["best"]:
            children.append(self._evaluation(leaders["best"], "best"))
        held_out = {}
        if HELD_OUT in self.config.options:
            held_out = {key: self._evaluation(row, "held-out") for key, row in winners_of(leaders).items()}
        children += held_out.values()
        # `await_children` looks only for the last child, but after a retry an earlier one may be the new one.
        missing = [child for child in children if card.child(child.key) is None]
        await_children(card, missing)
        require_success(result_of(card, child) for child in children)
        output: SearchOutput = {
            **leaders,
            "held_out": {
                key: _held_out_score(result_of(card, child).output) for key, child in held_out.items()
            },
            "conversations": [_conversation_row(child) for child in card.children(prefix=_CONVERSATION)],
        }
        return Completed(search_summary(output), output)

    def _evaluation(self, winner: BestRow, part: str) -> Child:
        # The key names the candidate, since a retry of failed conversations may bring another winner.
        key = f"{part}-{winner['candidate_id']}"
        return Child(key, self._role(part), inputs={"candidate": winner["candidate"]}, retries=2)

    def _role(self, part: str) -> str:
        return child_role(self.role.name, part)

    def _models(self) -> list[ModelConfig]:
        return [ModelConfig.model_validate(model) for model in self.config.ensemble]


def _archive_reused_results(conversations: list[Result], archive: Archive) -> None:
    """A conversation that ran wrote to the archive as it went. One that was replayed or mocked did not."""
    for child in conversations:
        if child.state == "completed" and child.source != "run":
            for entry in child.output.get("entries", ()):
                archive.add(entry_from_json(entry))


def _fatal_failures(finished: list[Result]) -> list[Result]:
    """The failed conversations that end the search. Empty if it can go on."""
    failed = [child for child in finished if child.state != "completed"]
    # Every conversation of that model would be refused alike, and the user asked for a search that includes it.
    refused = [child for child in failed if child.error and child.error["code"] == ACCESS_REFUSED]
    if refused:
        return refused
    # A search can lose a few conversations. If most fail, more would only repeat the fault.
    return failed if 2 * len(failed) > len(finished) else []


def _best_score(conversation: Result) -> float | None:
    return conversation.output["best_score"] if conversation.state == "completed" else None


def _held_out_score(verdict: Verdict) -> HeldOutScore:
    return {
        "candidate_id": verdict["candidate_id"],
        "name": verdict["name"],
        "score": verdict["score"],
        "detail": verdict["detail"],
    }


def _conversation_row(conversation: Result) -> ConversationRow:
    output = dict(conversation.output or {})
    output.pop("entries", None)
    row = {"stage": conversation.path, "state": conversation.state, **output, "error": conversation.error}
    return cast(ConversationRow, row)
