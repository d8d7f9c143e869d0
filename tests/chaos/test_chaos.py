from tests.chaos.storm import storm


def test_a_run_survives_every_kind_of_fault():
    after = storm(seed=1, cards=600, faults=12)
    assert (after.violations, len(after.faults)) == ([], 10)


def test_the_checker_fails_without_fencing():
    after = storm(seed=1, cards=300, faults=4, fenced=False, only="until its cards move", patience=15)
    assert any(each.startswith(("recorded twice", "overlap")) for each in after.violations)
