import json
import shutil

import pytest

from dispatch import BadInput, Refused, load_extension
from dispatch.files import data_folder
from dispatch.views import ViewRequest
from tests.support.model_server import CALL_USD, ModelServer, Status

UP_TO_THE_PLAN = {"brief": "brief", "world": "world-v1", "task_run": "run-low", "operation_plan": "plan-full"}


class Repair:
    """One repair card, and a person's moves on it. Each move returns the state that the card reaches."""

    def __init__(self, board, files, *, mode=None, **config):
        config |= {kind: f"{name}.json" for kind, name in files.items()}
        stage = {"id": "fix", "role": "repairer", "params": {"instruction": "Find out why labels fail."}}
        roles = {"repairer": {"adapter": "repair", "config": config}}
        self.run = board.submit({"stages": [stage]}, {"roles": roles}, mode=mode)

    @property
    def card(self):
        self.run.wait(120)
        return self.run.card("fix")

    @property
    def state(self):
        card = self.card
        return (card.details or card.output or {"status": card.error})["status"]

    def hand_in(self, *evidence):
        for each in evidence:
            self.run.wait(120)
            self.run.complete("fix", f"{each}.json" if isinstance(each, str) else each)
        return self.state

    def approve(self, **options):
        self.run.wait(120)
        self.run.approve("fix", by="ada", **options)
        return self.state

    def reject(self, **options):
        self.run.wait(120)
        self.run.reject("fix", by="ada", **options)
        return self.state

    def shown(self):
        """The web board's blocks, by title."""
        blocks = load_extension("dispatch.views", "repair")(ViewRequest(None, self.run, self.card))
        return {getattr(block, "title", ""): block for block in blocks}

    def ledger(self):
        return list(map(json.loads, self.run.artifact("fix", "process_ledger.jsonl").splitlines()))


def test_the_example_waits_on_real_nodes_and_survives_their_death(project):
    shutil.copytree(data_folder("examples") / "repair", project.folder, dirs_exist_ok=True)
    view = project.json("submit", "workflow.yaml", "--map", "runtime-map.yaml", "--wait", code=3)
    assert view["cards"][0]["queue"] == "meta-harness"
    assert view["cards"][0]["why"].startswith("awaiting_task_run")
    project.run("complete", "last", "repair", "--evidence", "run.json", "--wait", code=3)
    project.kill_fleet()

    both = {
        name: json.loads((project.folder / f"{name}.json").read_text()) for name in ("proposal", "decision")
    }
    project.run(
        "complete", "last", "repair", "--evidence", project.write("both.json", both), "--wait", code=3
    )
    [card] = project.json("approve", "last", "repair", "--wait")["cards"]
    assert card["summary"] == "accepted_for_world_generation"


def test_it_waits_in_each_named_state_and_ends_as_the_command_does(samples, board):
    repair = Repair(board, {})
    states = [repair.state]
    states += map(
        repair.hand_in, ["brief", "world-v1", "run-low", "plan-full", "decision-run-only", "proposal"]
    )
    assert states == [
        "awaiting_problem_space_brief",
        "awaiting_world_generation",
        "awaiting_task_run",
        "awaiting_operation_plan",
        "awaiting_governance_decision",
        "awaiting_governance_decision",
        "accepted_for_run",
    ]
    output = repair.card.output
    by_command = samples.process("--process-id", output["process_id"])
    for key in ("logic_evaluation", "operation_run", "governance_review", "governance"):
        assert output[key] == by_command[key]
    steps = [(entry["stage"], entry["status"]) for entry in repair.ledger()]
    assert len(steps) == len(set(steps)) == 11


@pytest.mark.parametrize("decision", ["decision-schema-bot", "decision-schema-human"])
@pytest.mark.parametrize("autonomous", [False, True])
def test_no_file_can_stand_in_for_a_persons_approval(samples, board, decision, autonomous):
    files = UP_TO_THE_PLAN | {"governance_proposal": "proposal", "governance_decision": decision}
    repair = Repair(board, files, autonomous=autonomous)
    assert (repair.state, repair.card.waiting_for) == ("awaiting_human_governance", "approval")
    assert repair.card.details["requested_changes"]["new_operation_handles"].keys() == {"suppliers"}
    with pytest.raises(Refused):
        repair.hand_in("decision-schema-human")
    assert repair.reject(note="Not now") == "rejected"


def test_an_approval_is_recorded_with_who_gave_it_and_for_what(samples, board):
    repair = Repair(board, UP_TO_THE_PLAN)
    repair.hand_in("proposal", "decision-defer")
    asked = repair.card
    assert (asked.details["status"], asked.details["scope"]) == ("awaiting_human_review", "world_schema")
    assert repair.shown()["The proposal"].values["Why"] == samples["proposal"]["rationale"]
    assert repair.approve(subject=asked.subject) == "accepted_for_world_generation"
    assert repair.shown()["Repair"].values["Approved by"] == "ada"
    outcome = repair.card.output["governance"]
    assert outcome["approval"] == {
        "kind": "approve",
        "by": "ada",
        "verified": True,
        "note": "",
        "subject": asked.subject,
    }
    assert (outcome["decision"]["decided_by"], outcome["decision"]["referred_by"]) == ("ada", "review-bot")
    assert repair.card.output["world"] == samples["world-v1"]


def test_asking_for_changes_brings_a_new_proposal_that_needs_its_own_approval(samples, board):
    repair = Repair(board, UP_TO_THE_PLAN)
    repair.hand_in("proposal", "decision-schema-bot")
    first = repair.card.subject
    assert repair.reject(needs_changes=True, note="Say how old") == "awaiting_governance_decision"
    assert "Say how old" in repair.card.message
    repair.hand_in(samples["proposal"] | {"world_patch": {"max_age_days": 90}}, "decision-schema-bot")
    with pytest.raises(Refused):
        repair.approve(subject=first)
    assert repair.approve() == "accepted_for_world_generation"
    assert repair.card.output["governance"]["proposal"]["world_patch"] == {"max_age_days": 90}


def test_a_faulty_artefact_is_refused_and_the_card_goes_on_waiting(samples, board):
    repair = Repair(board, {"brief": "brief"})
    other_topic = samples["proposal"] | {"operation": {"operation": "subset", "axis": "ovens"}}
    for faulty, words, then in [
        ({"name": "no id"}, "has no world_id", []),
        ({"world_id": "w", "logic_profile": {"closure_gates": [{"id": "a"}]}}, "evidence_key", ["world-v1"]),
        ("world-v2", "holds a world, but the card waits for a task run", []),
        ({"task_run": samples["run-low"], "world": samples["world-v2"]}, "holds a world", ["run-low"]),
        ("plan-v2", 'Did you mean "bakery.labels.v1"', ["plan-full"]),
        ("decision-no-scope", "scope", ["decision-run-only"]),
        (other_topic, "the plan raised only", ["proposal"]),
    ]:
        with pytest.raises(BadInput, match=words):
            repair.hand_in(faulty)
        repair.hand_in(*then)
    assert repair.state == "accepted_for_run"


def test_an_autonomous_card_regenerates_the_world_and_a_retry_loses_nothing(samples, board):
    repair = Repair(board, UP_TO_THE_PLAN, autonomous={"max_iterations": 3})
    repair.hand_in({"proposal": samples["proposal"], "decision": samples["decision-schema-bot"]})
    assert repair.approve() == "awaiting_world_generation"
    assert repair.hand_in({"world": samples["world-v2"]}, "run-high") == "awaiting_operation_plan"
    repair.run.cancel()
    repair.run.retry()
    assert (repair.state, repair.card.attempt) == ("awaiting_operation_plan", 2)
    # The same change again: the first approval does not cover it.
    assert repair.hand_in("plan-v2", "proposal", "decision-schema-bot") == "awaiting_human_governance"
    assert repair.reject() == "rejected"
    output = repair.card.output
    assert (output["world_regenerations"], output["total_cost_usd"], output["world"]) == (
        1,
        0.75,
        samples["world-v2"],
    )
    assert [row[2] for row in repair.shown()["Iterations"].rows] == [0.62, 0.895]
    assert json.loads(repair.run.artifact("fix", "world.json")) == samples["world-v2"]
    assert [entry["status"] for entry in repair.ledger() if entry["stage"] == "autonomy_stop"] == ["rejected"]


def test_an_autonomous_card_ranks_only_evaluations_with_one_judge(samples, board):
    summary = {"run_id": "r", "mean_score": 0.5, "no_verdict": None, "judge_digest": "j", "tasks_digest": "t"}
    samples.write("summary.json", summary)
    repair = Repair(board, UP_TO_THE_PLAN | {"task_run": "summary"}, autonomous={"max_iterations": 3})
    repair.hand_in("proposal", "decision-schema-bot")
    repair.approve()
    assert repair.hand_in({"world": samples["world-v2"]}) == "awaiting_task_run"
    with pytest.raises(BadInput, match="different judges"):
        repair.hand_in(summary | {"mean_score": 1, "judge_digest": "kinder"})
    assert repair.hand_in(summary) == "awaiting_operation_plan"


def test_models_are_asked_once_and_their_world_needs_approval(samples, board):
    def script(request):
        asked = json.loads(request.prompt)
        if "task_text" in asked:
            return json.dumps(samples["brief"])
        return json.dumps({"world": samples["world-v2" if asked["governance_directive"] else "world-v1"]})

    with ModelServer(script) as server:
        repair = Repair(
            board, {}, models={"intake": server.model(), "world": [server.model()]}, autonomous={}
        )
        repair.hand_in("run-low", "plan-full", "proposal", "decision-schema-bot")
        assert len(server.requests) == 2
        assert repair.approve() == "awaiting_human_governance"
        assert '+  "supplier_sheets": {' in repair.shown()["The world as a model rewrote it"].text
        assert repair.approve() == "awaiting_task_run"
        assert repair.hand_in("run-high", "plan-v2", "proposal", "decision-reject") == "rejected"
    assert len(server.requests) == 3
    assert repair.card.cost_usd == pytest.approx(3 * CALL_USD)
    assert repair.card.output["total_cost_usd"] == pytest.approx(0.75 + 3 * CALL_USD)


def test_when_a_model_fails_a_person_can_step_in_or_a_retry_asks_again(samples, board):
    with ModelServer([Status(401, message="bad key")]) as server:
        repair = Repair(board, {}, models={"intake": server.model(), "world": server.model()})
        assert "bad key" in repair.card.message
        assert repair.hand_in("brief") == "awaiting_world_generation"
        server.script = [json.dumps(samples["world-v1"])]
        repair.run.cancel()
        repair.run.retry()
        assert (repair.state, len(server.requests)) == ("awaiting_task_run", 3)


@pytest.mark.parametrize(("mode", "status"), [("live", "accepted_for_run"), ("mock", "awaiting_task_run")])
def test_an_earlier_stage_can_supply_an_artefact(samples, board, mode, status):
    samples.write("steps.py", f"def measure(card): return {samples['run-high']!r}")
    names = {
        "brief": "brief",
        "world": "world-v1",
        "operation_plan": "plan-v1",
        "governance_proposal": "proposal",
    }
    config = {
        kind: f"{name}.json" for kind, name in (names | {"governance_decision": "decision-run-only"}).items()
    }
    stages = [
        {"id": "measure", "role": "measurer"},
        {"id": "fix", "role": "repairer", "inputs": {"task_run": "measure.output"}},
    ]
    roles = {
        "measurer": {"adapter": "function", "config": {"function": "steps.py:measure"}},
        "repairer": {"adapter": "repair", "config": config},
    }
    run = board.submit({"stages": stages}, {"roles": roles}, mode=mode)
    assert run.wait(120).status == "completed"
    assert run.output("fix")["status"] == status


def test_a_mock_approves_nothing(samples, board):
    files = UP_TO_THE_PLAN | {
        "governance_proposal": "proposal",
        "governance_decision": "decision-schema-human",
    }
    card = Repair(board, files, mode="mock").card
    assert (card.state, card.source, card.output["status"]) == (
        "completed",
        "synthesized",
        "awaiting_human_governance",
    )


@pytest.mark.parametrize(
    ("files", "config", "words"),
    [
        ({}, {"autonomous": {"auto_accept_scopes": ["world_generator"]}}, "only run_only"),
        ({"world": "world-v1", "operation_plan": "plan-v2"}, {}, "unknown world"),
        ({"world": "brief"}, {}, "looks like a brief"),
        ({}, {"models": {"world": "nowhere/tiny"}}, "unknown backend"),
        ({}, {"models": {"world": "ollama/tiny"}, "autonomous": {"max_cost_usd": 1}}, "needs the price"),
    ],
)
def test_a_faulty_role_is_refused_at_submit(samples, board, files, config, words):
    with pytest.raises(BadInput, match=words):
        Repair(board, files, **config)
