import pytest

from tests.chaos.simulation import simulate


@pytest.mark.slow
def test_a_run_survives_every_kind_of_fault():
    report = simulate(seed=1, cards=600, faults=12)
    assert (report.violations, len(report.faults)) == ([], 10)


@pytest.mark.slow
def test_the_checker_fails_without_fencing():
    report = simulate(
        seed=1, cards=300, faults=4, fenced=False, only="until its cards move", stall_seconds=15
    )
    assert any(each.startswith(("recorded twice", "overlap")) for each in report.violations)
