import pytest

from tests.chaos.simulation import simulate

pytestmark = pytest.mark.slow


def test_runs_survive_every_kind_of_fault():
    report = simulate(seed=1, faults=15, big_cards=40)
    assert (report.violations, len(report.faults)) == ([], 15)
    assert report.events.keys() >= {"lease_lost", "budget_set", "charged"}


@pytest.mark.parametrize(
    ("safeguard", "fault", "faults", "kinds"),
    [
        ("fence", "until its cards move", 2, ("fence", "recorded twice", "overlap")),
        ("limit-lock", "slow network", 8, ("limit", "budget")),
    ],
)
def test_the_checker_fails_without(safeguard, fault, faults, kinds):
    # What goes wrong without a safeguard is a race, which one run may be lucky enough to escape.
    reports = (
        simulate(seed=seed, faults=faults, big_cards=4, without=safeguard, only=fault, finish=False)
        for seed in range(5)
    )
    assert any(violation.startswith(kinds) for report in reports for violation in report.violations)
