import json
import sqlite3
from contextlib import closing

import pytest

from dispatch import BadInput
from tests.kernels.support import EXPECTED, SAMPLES, features, leaf, sample, tree, written
from workers.kernels import KernelFailure, VerificationPolicy
from workers.kernels.candidates.files import parse_candidate, read_candidate
from workers.kernels.output_files import CHECKSUM, write_output_file
from workers.kernels.results.archive_file import prepare_file
from workers.kernels.verification.checks import verify


def test_a_candidates_id_ignores_layout_and_notes_but_not_its_name(tmp_path):
    name = "candidates/valid_feature_map.json"
    document = json.loads((SAMPLES / name).read_text()) | {"notes": "x", "candidate_id": "0"}
    candidate = read_candidate(
        written(tmp_path, "c.json", "\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n"))
    )
    renamed = candidate.model_copy(update={"name": "other"})
    assert candidate.candidate_id == EXPECTED["candidates"][name]["candidate_id"] != renamed.candidate_id
    assert candidate.content_digest == renamed.content_digest


def test_bad_input_is_refused_before_a_run_starts(project):
    good = SAMPLES / "candidates" / "valid_spectral.json"
    project.write("bad.json", {"name": "9 lives", "contract": "feature_mop", "source": ""})
    project.write("big.csv", "a,y\n" + "1,2\n" * 5001)
    for arguments, message in [
        (["verify", "bad.json", "missing.json"], 'Did you mean "feature_map"?'),
        (["evaluate", good, "--data", "big.csv"], "big.csv: has more points than the limit of 5,000"),
        (["evaluate", good], "needs data"),
        (
            ["tune", good, "--space", project.write("space.yaml", "step.x: {lower: 0, upper: 1}")],
            "does not fit",
        ),
        (["archive", "bad.json"], "cannot be used as a kernel archive"),
    ]:
        refusal = project.run("kernels", *arguments, code=2).stderr
        assert message in refusal
        assert "Traceback" not in refusal
    assert project.board().runs() == []


def test_a_misspelt_key_in_a_candidates_file_is_refused(tmp_path):
    document = {"name": "a", "contract": "closure", "source": "pass", "paramters": {"rate": 2}}
    with pytest.raises(BadInput, match='Did you mean "parameters"'):
        read_candidate(written(tmp_path, "c.json", json.dumps(document)))


@pytest.mark.parametrize("key", ["parameter", "Parameters", "params"])
def test_a_misspelt_key_in_what_a_stage_hands_over_is_refused(key):
    document = sample("valid_spectral").as_file()
    assert parse_candidate(document | {"confidence": 0.9}, "it").parameters == document["parameters"]
    document[key] = document.pop("parameters")
    with pytest.raises(BadInput, match=f'unknown key "{key}"'):
        parse_candidate(document, "it")


@pytest.mark.parametrize(
    ("contract", "parameters", "meant"),
    [
        ("feature_map", {"rates": 3}, "rate"),
        ("residual_feature_map", {"rate": 3, "base_kernal": {"kind": "rbf"}}, "base_kernel"),
    ],
)
def test_a_misspelt_parameter_is_not_scored_at_its_default(contract, parameters, meant):
    document = features("return np.sin(parameters.get('rate', 1) * x)").as_file() | {"contract": contract}
    with pytest.raises(BadInput, match=f'Did you mean "{meant}"'):
        parse_candidate(document | {"parameters": parameters}, "it")


@pytest.mark.parametrize(
    "node",
    [
        leaf("rbf", length_scale=3),
        leaf("rbf", lengthscales=3),
        leaf("periodic", sigma=3),
        {"op": "scale", "weight": 1, "child": leaf("rbf"), "variance": 2},
    ],
)
def test_a_misspelt_field_of_a_tree_is_a_verdict(executor, node):
    with pytest.raises(KernelFailure, match="unknown field"):
        executor.gram(tree(node), [[0.0]])


PYTHON_CANDIDATE = '''"""Waves on top of a smooth part."""
import numpy as np

PARAMETERS = {
    "rate": 3.0,
    "residual_weight": 0.5,
}

def feature_point(x, parameters):
    return np.sin(parameters["rate"] * x)

if __name__ == "__main__":
    raise SystemExit("never run")
'''


@pytest.mark.parametrize("text", [PYTHON_CANDIDATE, "\ufeff" + PYTHON_CANDIDATE.replace("\n", "\r\n")])
def test_a_python_file_is_a_candidate(tmp_path, executor, text):
    candidate = read_candidate(written(tmp_path, "2 waves.py", text))
    assert (candidate.name, candidate.contract) == ("kernel_2_waves", "residual_feature_map")
    assert candidate.parameters == {"rate": 3.0, "residual_weight": 0.5}
    assert candidate.rationale == "Waves on top of a smooth part."
    assert candidate.source.split("\n")[8] == "def feature_point(x, parameters):"
    assert verify(candidate, executor, VerificationPolicy()).accepted


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("PARAMETERS", "PARAMETER", "line 4: unknown constant PARAMETER. Did you mean PARAMETERS?"),
        ("np\n\nPARAMETERS", "np; PARAMETERS", "a line of its own"),
        ('parameters["rate"]', 'PARAMETERS["rate"]', "line 10: the kernel's code cannot read PARAMETERS"),
        ("3.0", "np.pi", "only literal numbers"),
        ("def feature_point", "def features", "should define one of these functions: feature_point"),
        ("return", "retrun", "line 10: is not valid Python"),
        ("import numpy as np", "def closure_tree(parameters): pass", "Say which is the kernel"),
    ],
)
def test_a_python_file_that_is_no_candidate_is_refused(tmp_path, old, new, message):
    with pytest.raises(BadInput) as refusal:
        read_candidate(written(tmp_path, "k.py", PYTHON_CANDIDATE.replace(old, new)))
    assert message in str(refusal.value)


def test_an_output_replaces_only_a_file_of_ours_that_is_unchanged(tmp_path):
    file = tmp_path / "new" / "report.html"
    for version in ("first", "second"):
        write_output_file(file, f"{version} <!-- {CHECKSUM} -->")
    assert file.read_text().startswith("second")
    for content in (file.read_text().replace("second", "edited"), "mine"):
        file.write_text(content)
        with pytest.raises(BadInput, match="Name another file"):
            write_output_file(file, CHECKSUM)
        assert file.read_text() == content


def test_an_archive_is_not_added_to_another_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before = (tmp_path / "shop.db").read_bytes()
    with pytest.raises(BadInput, match="database of something else"):
        prepare_file(tmp_path / "shop.db")
    assert (tmp_path / "shop.db").read_bytes() == before
