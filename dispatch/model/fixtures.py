"""The format of a recorded result, which `export --fixtures` writes and mock mode replays."""

FIXTURE_SCHEMA = "dispatch.fixture.v1"
# Stands for the id of whichever run replays the fixture.
RUN_ID_MARK = "{{dispatch:run_id}}"


def fixture_name(path: str) -> str:
    return f"{path}.json"
