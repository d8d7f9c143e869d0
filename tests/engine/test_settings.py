import pytest

from dispatch import BadInput
from dispatch.settings import Settings


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("slots = 0", "slots: should be from 1 to"),
        ("slots = 1.5", "slots: should be a whole number"),
        ("slots = true", "slots: should be a number"),
        ("lease_seconds = nan", "lease_seconds: should be from 1 to 3,600"),
        ('lease_seconds = "15s"', "lease_seconds: should be a number"),
        ("grace_seconds = -1", "grace_seconds: should be at least 0"),
        ("home = []", "home: should be a path"),
        ("store_url = 5", "store_url: should be text"),
        ('webhook_url = "example.com"', "webhook_url: should start with http"),
        ('mounts = ["data"]', "mounts: should be a table"),
        ("mounts = {data = 1}", "mounts: should be a table"),
        ('preload = "numpy"', "preload: should be a list"),
        ("slot = 2", 'Did you mean "slots"'),
    ],
)
def test_a_bad_setting_is_refused_by_name(project, written, said):
    project.write("dispatch.toml", written)
    with pytest.raises(BadInput, match=f"dispatch.toml: .*{said}"):
        Settings.load()


def test_every_bad_setting_is_named_at_once(project):
    project.write("dispatch.toml", "slots = 0\ngrace_seconds = -1\nbudget = 1")
    with pytest.raises(BadInput) as refusal:
        Settings.load()
    assert len(refusal.value.problems) == 3


def test_a_variable_is_read_as_its_settings_type(project, monkeypatch):
    project.write("dispatch.toml", "slots = 2\npreload = ['json']\nx-team = 'ops'\nmounts = {data = 'rows'}")
    monkeypatch.setenv("DISPATCH_SLOTS", "4")
    monkeypatch.setenv("DISPATCH_LEASE_SECONDS", "2.5")
    settings = Settings.load()
    assert (repr(settings.slots), settings.lease_seconds, settings.preload) == ("4", 2.5, ["json"])
    assert settings.mounts == {"data": settings.project / "rows"}
    assert settings.others == {"x-team": "ops"}
