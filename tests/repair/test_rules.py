from copy import deepcopy

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput
from tests.repair.loading import sample
from workers.repair.rules import artefacts
from workers.repair.rules.comparison import as_markdown, compare
from workers.repair.rules.governance import Ruling, govern
from workers.repair.rules.logic import evaluate_logic, holds
from workers.repair.rules.operations import apply_operation
from workers.repair.rules.plans import orchestrate
from workers.repair.rules.scoring import RunInWorld, require_reward, score

WORLD, RUN, PROPOSAL = sample("world-v1"), sample("run-low"), sample("proposal")
FINDING = {
    "id": "f",
    "category": "style",
    "evidence_refs": ["a"],
    "affected_claims": ["b"],
    "proposed_next_action": "look",
    "confidence": 0,
}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (None, True),
        ({}, True),
        ({"key": "null", "exists": True}, True),
        ({"key": "absent", "exists": False}, True),
        ({"key": "null", "equals": None}, True),
        ({"key": "absent", "equals": None}, False),
        ({"key": "zero"}, False),
        ({"key": "zero", "truthy": False}, True),
        ({"key": "list.0"}, False),
        ({"any": []}, False),
        ({"all": [{"key": "list"}, {"not": {"key": "null"}}]}, True),
    ],
)
def test_conditions(condition, expected):
    assert holds(condition, {"null": None, "zero": 0, "list": [1]}) is expected


def reviewed(**changes):
    return {"agentic_review": RUN["evidence"]["agentic_review"] | changes}


CONFLICT = {"checks": {"label_parses": True, "supplier_conflict": True}}


@pytest.mark.parametrize(
    ("evidence", "status", "events"),
    [
        ({"checks": {"unlisted_allergen": True}}, "invalid", 1),
        (CONFLICT, "event_candidate", 0),
        (CONFLICT | {"conflicts": {"supplier": {"ingredient": "oats", "ruling": "list"}}}, "certified", 0),
        ({"artifacts": {}}, "unproven", 0),
        ({"artifacts": {}} | reviewed(reviewed_modes=["verifier_result"]), "review_required", 0),
        (reviewed(status="certified"), "review_required", 0),
        (reviewed(findings=[FINDING]), "certified", 0),
        (reviewed(findings=[FINDING | {"confidence": True}]), "review_required", 0),
        (reviewed(findings=["a remark"]), "review_required", 0),
        (
            reviewed(findings=[FINDING | {"category": "schema_gap"}, {"is_event_candidate": True}]),
            "event_candidate",
            2,
        ),
    ],
)
def test_the_worst_outcome_decides(evidence, status, events):
    result = evaluate_logic(WORLD, RUN["evidence"] | evidence)
    assert (result["overall_status"], len(result["event_candidates"])) == (status, events)


def test_a_review_is_required_unless_the_world_says_otherwise():
    assert evaluate_logic({}, {})["agentic_review_result"]["status"] == "required_missing"
    relaxed = {"logic_profile": {"agentic_review": {"required": False}}}
    assert evaluate_logic(relaxed, {})["overall_status"] == "certified"


@pytest.mark.parametrize(
    ("stated", "reward"),
    [({"reward": 7}, 1), ({"passed": True}, 1), ({"reward": 0, "passed": True}, 0), ("high", 0)],
)
def test_the_reward(stated, reward):
    assert score({}, {"score": stated})["components"]["verifier_reward"] == reward


@pytest.mark.parametrize(
    ("operation", "handle", "codes"),
    [
        ({"operation": "rotate"}, None, "operation_not_supported"),
        ({"type": "subset"}, None, "axis_missing"),
        ({"type": "subset", "axis": "checks"}, None, "axis_not_declared"),
        ({"type": "subset", "axis": "range"}, {"paths": []}, "operation_handle_paths_missing"),
        ({"type": "subset", "axis": "range"}, {"paths": ["nowhere"]}, "subset_selector_missing"),
        ({"type": "subset", "axis": "range", "include": "bread"}, None, "subset_selector_missing"),
        (
            {"type": "subset", "axis": "range", "include": []},
            {"paths": ["a", "name", "b"]},
            "handle_path_missing " * 2,
        ),
        (
            {"type": "subset", "axis": "range", "include": []},
            {"paths": ["name"]},
            "subset_path_not_restrictable",
        ),
        ({"type": "product", "axis": "range"}, None, "axis_not_declared other_world_missing"),
        ({"type": "product", "axis": "checks", "other_world": {}}, None, "other_world_axis_not_declared"),
    ],
)
def test_the_first_check_with_an_issue_ends_the_checking(operation, handle, codes):
    world = WORLD | ({"operation_handles": {"range": handle}} if handle else {})
    result = apply_operation(world, operation)
    assert (result["status"], result["transformed_world"]) == ("needs_orchestration", None)
    assert [issue["code"] for issue in result["issues"]] == codes.split()


def test_a_subset_knows_objects_in_a_list_by_id_or_name():
    world = WORLD | {"ranges": [{"id": "bread"}, {"name": "cake"}, {"id": "pie"}, ["x"]]}
    result = apply_operation(world, {"type": "subset", "axis": "range", "include": ["cake", "bread", ["x"]]})
    assert result["transformed_world"]["ranges"] == [{"id": "bread"}, {"name": "cake"}, ["x"]]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"world_ref": "files_only"}, "unknown world"),
        ({"output_ref": "files_only"}, '2 steps write "files_only"'),
        ({"proposal": PROPOSAL | {"confidence": 2}}, "steps[5].proposal.confidence"),
        ({"kind": "deterministic_operation"}, "'operation' is a required"),
    ],
)
def test_nothing_of_a_faulty_plan_runs(step, words):
    plan = sample("plan-full")
    plan["steps"][5] |= step
    execution = orchestrate({}, [WORLD], plan)["execution"]
    assert (execution["status"], execution["step_results"]) == ("invalid_plan", [])
    assert words in execution["errors"][0]


@given(
    scope=st.sampled_from(["run_only", "world_schema", "world_generator"]),
    who=st.sampled_from(["human", "bot"]),
    asks_for_person=st.booleans(),
    ruling=st.sampled_from([None, "approve", "reject", "needs_changes"]),
)
def test_without_an_approval_only_a_plain_run_only_change_is_accepted(scope, who, asks_for_person, ruling):
    decision = sample("decision-run-only") | {"scope": scope, "decided_by": who}
    proposal = PROPOSAL | {"requires_human_approval": asks_for_person}
    outcome = govern({}, WORLD, proposal, decision, approval=ruling and Ruling(ruling, "ada", verified=True))
    is_allowed = ruling == "approve" or (scope == "run_only" and not asks_for_person)
    assert outcome["status"].startswith("accepted_") == is_allowed
    assert bool(outcome["world_generation_request"]) == (is_allowed and scope != "run_only")


JSON = st.recursive(
    st.sampled_from([None, True, 0, -1, 0.5, 10**400, "", "range", "subset", "ranges", "a.b", "complete"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["id", "key", "not", "all", "paths", "category"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@given(st.data())
def test_whatever_is_let_in_can_be_evaluated_and_is_never_changed(data):
    documents = {
        "world": sample("world-v1"),
        "task_run": sample("run-event"),
        "operation_plan": sample("plan-full"),
    }
    for _ in range(3):
        choices = places(documents)
        holder, key = choices[data.draw(st.integers(0, len(choices) - 1))]
        holder[key] = data.draw(JSON)
    try:
        world, run, plan = taken = [artefacts.usable(kind, each) for kind, each in documents.items()]
        require_reward(run, "the run")
    except BadInput:
        return
    before = deepcopy(taken)
    assert "no_clear_change" in as_markdown(compare({}, RunInWorld(world, run), RunInWorld(world, run)))
    assert orchestrate({}, [world], plan)["status"] in ("complete", "needs_orchestration", "invalid_plan")
    assert taken == before
