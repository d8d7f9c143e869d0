import numpy as np
import pytest

from tests.kernels.support import features
from workers.kernels import CandidateBundle, VerificationPolicy
from workers.kernels.candidates.source_rules import is_same_program, source_problems
from workers.kernels.verification.checks import verify
from workers.kernels.verification.stress import stress

ENTRY = "def feature_point(x, parameters):\n    return x\n"
FREE = "def kernel_matrix(x, parameters):\n    return x @ x.T\n"


@pytest.mark.parametrize(
    ("more", "problem", "binds_free_form"),
    [
        ("import os", '"os" cannot be imported', True),
        ("from . import x", "cannot be imported", True),
        ("def f(): return type(1)", "type() cannot be called", True),
        ("def f(:", "line 3", True),
        ("\0", "null bytes", True),
        ("def f(): return " + "(" * 500 + ")" * 500, "too many nested", True),
        ("SCALE = 2", "only imports and functions", False),
        ('"""A docstring."""', "only imports and functions", False),
        ("from numpy import random", "random cannot be imported", False),
        ("import numpy.random", "random cannot be imported", False),
        ("def f():\n    global g", "global and nonlocal", False),
        ("def f():\n    class C: pass", "classes", False),
        ("def f(a=1): pass", "defaults", False),
        ("def f(*, a): pass", "keyword-only", False),
        ("def f(a): a.b += 1", "cannot be assigned to", False),
        ("def f(a): return a.__class__", '"__class__" cannot be used', False),
        ("def f(a): return a.seterr", '"seterr" cannot be used', False),
    ],
)
def test_source_rules(more, problem, binds_free_form):
    assert problem in " ".join(source_problems(ENTRY + more, "feature_map"))
    assert bool(source_problems(FREE + more, "unverified")) == binds_free_form


def test_helpers_and_parts_of_numpy_are_allowed(executor):
    source = "from numpy.polynomial import legendre\nimport math\n\ndef terms(v):\n    return legendre.legvander(math.tanh(v), 2)[0]\n\n"
    candidate = CandidateBundle(
        name="legendre",
        contract="feature_map",
        source=source + ENTRY.replace("return x", "return terms(x[0])"),
    )
    assert verify(candidate, executor, VerificationPolicy(trials=1, contract_trials=1)).accepted


def test_a_free_form_program_may_use_any_part_of_numpy(executor):
    scale = "np.random.default_rng(0).uniform() * np.median(np.unique(np.fft.rfft([1, 2]).real)) * x @ x.T"
    source = "import numpy as np\n" + FREE.replace("x @ x.T", scale)
    candidate = CandidateBundle(name="wide", contract="unverified", source=source)
    assert verify(candidate, executor, VerificationPolicy(trials=1)).failure.name == "contract_wrapper"


def test_a_banned_builtin_is_gone_under_any_name(executor):
    evidence = verify(features("read = open\nreturn x"), executor, VerificationPolicy())
    assert evidence.failure.detail == "line 4: NameError: name 'open' is not defined"


def test_a_crash_during_conformance_leaves_tier_one(executor):
    # Only the extended input has more than twelve points.
    counting = features(
        "np.typecodes['n'] = np.typecodes.get('n', 0) + 1\nassert np.typecodes['n'] <= 12\nreturn x"
    )
    evidence = verify(counting, executor, VerificationPolicy(trials=2))
    assert (evidence.tier, evidence.failure.name, evidence.can_be_scored) == (
        1,
        "contract_conformance",
        False,
    )


def test_an_asymmetric_matrix_is_tier_zero(executor):
    source = "import numpy as np\n" + FREE.replace("x @ x.T", "20 * np.eye(len(x)) + np.tri(len(x))")
    assert (
        verify(
            CandidateBundle(name="skew", contract="unverified", source=source), executor, VerificationPolicy()
        ).tier
        == 0
    )


def test_stress_finds_what_the_standard_inputs_miss(executor):
    # A window is no kernel, but gives the identity matrix where points are far apart.
    source = "import numpy as np\n" + FREE.replace("x @ x.T", "1.0 * (np.abs(x[:, None] - x).max(2) < 0.02)")
    candidate = CandidateBundle(name="window", contract="unverified", source=source)
    assert verify(candidate, executor, VerificationPolicy()).tier == 1
    narrow = np.random.default_rng(0).uniform(0, 0.05, (50, 2))
    failed = {check.name for check in stress(candidate, executor, 2, narrow) if not check.passed}
    assert {"scale 0.01", "data range"} <= failed
    assert all(check.passed for check in stress(features("return x"), executor, 2, narrow))


def test_comments_and_docstrings_do_not_make_another_program():
    assert is_same_program(ENTRY, ENTRY.replace("    return", '    """Same."""\n    # Same.\n    return'))
    assert not is_same_program(ENTRY, ENTRY.replace("return x", "return 2 * x"))


def test_a_kernel_that_fails_only_by_rounding_is_told_to_shrink(executor):
    evidence = verify(features("return [1e5, x[0]]"), executor, VerificationPolicy())
    assert (evidence.tier, "scale the kernel down" in evidence.failure.detail) == (0, True)
