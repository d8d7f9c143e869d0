"""What is refused before anything is spent."""

import pytest

from dispatch import BadInput
from workers.evaluation.config.loader import config_from
from workers.meta_harness import FleetEvaluator, HarnessCandidate

VARIANTS = {"variants": [{"prompt": "apples"}]}


@pytest.mark.parametrize(
    ("proposer", "settings", "message"),
    [
        ({}, {}, "refine.proposer: needs exactly one of"),
        (VARIANTS | {"role": "x"}, {}, "needs exactly one of"),
        ({"role": "nobody"}, {}, 'unknown role "nobody"'),
        ({"function": "propose"}, {}, "should look like"),
        ({"function": "missing.py:propose"}, {}, "no such file"),
        ({"function": "judge.py:score"}, {}, "a function of one argument"),
        ({"model": "default"}, {}, "refine.proposer: model"),
        ({"variants": ["promt.md"]}, {}, 'Did you mean "prompt.md"'),
        ({"grid": {"a": []}}, {}, "combinations, not 0"),
        ({"grid": {key: list(range(99)) for key in "abcdefgh"}}, {}, "between 1 and 1,000 combinations"),
        (VARIANTS, {"max_round": 2, "max_rounds": None}, "max_round"),
        (VARIANTS, {"search_splits": ["test"]}, 'unknown value "test"'),
        (VARIANTS, {"confirm_split": "val"}, "data.val: is required"),
        (VARIANTS, {"adapter": "."}, "cannot hold tasks.jsonl"),
        (VARIANTS, {"hide": ["answer.json"]}, "refine.hide: answer.json: no such file"),
        ({"role": "x"}, {"max_rounds": 1000, "candidates": 1000}, "could take 8,000,024 trials"),
        (VARIANTS, {"instruction": "Be brief."}, "would not follow it"),
        ({"grid": {"a": [1, 2, 3]}}, {"candidates": 2}, "only 2 fit into the rounds"),
        (VARIANTS, {"cluster_by": "family"}, 'has no field "family"'),
    ],
)
def test_a_bad_section_is_refused(study, proposer, settings, message):
    with pytest.raises(BadInput, match=message):
        study.refine(proposer, **settings)
    assert study.board.runs() == []


def test_a_held_out_task_that_is_also_searched_is_refused_even_under_another_id(study):
    tasks = study.project.folder / "tasks.jsonl"
    tasks.write_text(
        tasks.read_text()
        .replace("heldout-question-2", "search-question-2")
        .replace("heldout-answer-2", "search-answer-2")
    )
    study.project.write("train.txt", "search-id-2\nheldout-id-5")
    with pytest.raises(BadInput, match="not held out: heldout-id-2, heldout-id-5"):
        study.refine(VARIANTS)


@pytest.mark.parametrize(
    ("judge", "file"),
    [
        ("judge.py:score", "judge.py"),
        ({"name": "judge.py:score"}, "judge.py"),
        ({"path": "judge.py:score"}, "judge.py"),
        ({"path": "judge.py", "name": "grade"}, "judge.py"),
        ("judge:score", "judge.py"),
        ("installed.module:score", None),
        ("exact", None),
        ({"role": "judge"}, None),
    ],
)
def test_the_judges_file_is_found_however_it_is_named(tmp_path, judge, file):
    (tmp_path / "judge.py").touch()
    config = config_from({"data": {"tasks": "t"}, "agent": "react", "judge": judge}, tmp_path / "run.yaml")
    assert config.judge_file == (file and tmp_path / file)


@pytest.mark.parametrize(("own", "port"), [({}, 1), ({"lab": {"base_url": "http://127.0.0.1:2/v1"}}, 2)])
def test_an_agent_takes_the_maps_backends_under_its_own(board, own, port):
    config = {"agent": "react", "model": "lab/small", "backends": own}
    run = board.submit(
        {"stages": [{"id": "act", "role": "actor", "params": {"instruction": "Answer."}}]},
        {
            "backends": {"lab": {"base_url": "http://127.0.0.1:1/v1"}},
            "roles": {"actor": {"adapter": "pipeline", "config": config}},
        },
        mode="dry-run",
    )
    run.wait(250)
    assert run.output("act")["params"]["model"]["base_url"] == f"http://127.0.0.1:{port}/v1"


def test_a_matrix_is_refused_and_only_the_first_of_several_judges_runs(study):
    study.configure(VARIANTS)
    several = ["judge=null", "judges={topic: {path: judge.py}, same: exact}"]

    def refiner(overrides):
        return {"refiner": {"adapter": "refine", "config": {"config": "run.yaml", "overrides": overrides}}}

    matrix = ["matrix={agent.params.hint: [a, b]}"]
    with pytest.raises(BadInput, match="matrix: is for `dispatch eval`, and a refinement"):
        study.start(refiner(matrix))
    with pytest.raises(BadInput, match="matrix: is for `dispatch eval`, and a study"):
        FleetEvaluator("run.yaml", overrides=matrix)
    run = study.submit(refiner(several), mode="dry-run")
    assert any("first judge, topic, and does not run same" in warning for warning in run.warnings)
    with pytest.warns(UserWarning, match="does not run same"):
        evaluate = FleetEvaluator("run.yaml", overrides=several, limit=1, board=study.board)
    assert [record.reward for record in evaluate(HarnessCandidate("apples", {"prompt": "apples"}))] == [1]
    assert len(study.board.run("last").cards(parent="eval")) == 2
