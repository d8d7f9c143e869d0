"""`rejudge --labels`."""

import json

import pytest

ANSWERS = [{"says": says} for says in ("right", "right", "right", "wrong", "wrong", "wrong")]


def refusal(lab, labels, *arguments, name="labels.csv"):
    lab.project.write(name, labels)
    return lab.run("rejudge", "last", "--labels", name, *arguments, code=2).stderr


def test_a_judge_is_checked_against_labels_and_bad_ones_are_refused_first(lab):
    lab.write([*ANSWERS, {"act": "1 / 0"}, {}])
    run_id = lab.evaluate()["run_id"]
    assert 'line 3: the evaluation has no task with the id "t99"' in refusal(lab, "id,label\nt0,1\nt99,0")
    assert "has another label in line 2" in refusal(lab, "id,label\nt0,yes\nt0,no")
    assert "not 'maybe'" in refusal(lab, "id,label\nt0,maybe")
    assert "outside the judge's scale" in refusal(lab, "id,label\nt0,4", "judge.score_range=[0,1]")
    assert "has no labels" in refusal(lab, "id,mine\nt0,1")
    assert "--collect" in refusal(lab, "id,label\nt0,1", "--detach")
    assert lab.board.run("last").id == run_id

    lab.project.write(
        "labels.csv", "ID;Label\nt0;pass\nt1;TRUE\nt2;0\nt3;no\nt4;fail\nt5;fail\nt5;fail\nt6;fail\nt7;"
    )
    found = lab.json("rejudge", "last", "--labels", "labels.csv", "--output", "out")["agreement"]["judge"]
    assert (found["answers"], found["unlabelled"]) == (6, 1)
    assert (found["agreement"], found["kappa"]) == pytest.approx((5 / 6, 2 / 3))
    assert [(each["id"], each["label"], each["output"]) for each in found["disagreements"]] == [
        ("t2", False, "right")
    ]
    assert [each["id"] for each in found["unscored"]] == ["t6"]
    assert len(found["warnings"]) == 3
    assert json.loads((lab.project.folder / "out/agreement.json").read_text())["judge"] == found

    lab.project.write("alike.jsonl", '{"id": "t0", "passed": true}\n{"id": "t3", "passed": true}')
    done = lab.run("eval", "--collect", "last", "--labels", "alike.jsonl", "--report", "report.html")
    report = (lab.project.folder / "report.html").read_text()
    assert all(text in report for text in ("50.0%", "all labels are alike", "Disagreements", "Label<"))
    assert "all labels are alike" in done.stderr
    assert "Agreement      50.0%" in done.stdout
    assert done.stdout.split("\n")[-2].split() == ["t3", "1", "pass", "0"]


def test_labels_name_their_arm_their_repeat_and_their_judge(lab):
    judges = {"correct": {"path": "judge.py"}, "grade": {"path": "grade.py", "score_range": [1, 5]}}
    lab.project.write("grade.py", "def score(task, output):\n    return 5 if output.output == 'right' else 2")
    matrix = {"agent.params.size": [1, 2]}
    lab.write(ANSWERS[2:4], judge=None, judges=judges, matrix=matrix, eval={"repeats": 2})
    lab.evaluate()
    assert 'needs its "arm"' in refusal(lab, "id,repeat,label\nt0,1,1")
    assert 'needs the "repeat"' in refusal(lab, "id,arm,label\nt0,arm-1,1")
    lab.project.write("labels.csv", "arm,id,repeat,correct,grade\narm-1,t0,2,yes,5\narm-2,t1,1,no,3")
    found = lab.json("rejudge", "last", "--labels", "labels.csv")["agreement"]
    assert (found["correct"]["kappa"], found["grade"]["agreement"]) == (1, 0.5)
    [wrong] = found["grade"]["disagreements"]
    assert (wrong["arm"], wrong["id"], wrong["label"], wrong["score"]) == ("arm-2", "t1", 3, 2)
