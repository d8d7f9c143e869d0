"""What a secret is, and what becomes of one in each place where it may turn up."""

import json

import pytest

from dispatch import BadInput, Board
from dispatch.model.security.scrub import Scrubber

KEY = "hunter2-hunter2"
RANDOM = "Zx81kQw7Lp03mNv5Ty29bHc4Rd67sFg1"
JWT = f"eyJhbGciOiJIUzI1NiJ9.eyJyb2xlIjoiYW5vbiJ9.{RANDOM}"
ACCOUNT = json.dumps(
    {
        "type": "service_account",
        "private_key": f"-----BEGIN PRIVATE KEY-----\n{RANDOM}\n-----END PRIVATE KEY-----\n",
        "token_uri": "https://login.example.com/token",
    },
    indent=2,
)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, KEY, KEY) for name in ("DB_PASS", "OPENAI_API_KEY_2", "PGPASSWORD", "NGROK_AUTHTOKEN")),
        *((name, KEY, KEY) for name in ("MY_APIKEY", "MYSQL_PWD", "SEARCH_KEY", "SECRET_KEY_BASE64")),
        ("DB_PASSWORD", "warehouse_number", "warehouse_number"),
        ("ANYTHING", "sk-proj-abcdefghijklmnop1234", "sk-proj-abcdefghijklmnop1234"),
        *((name, KEY, KEY) for name in ("DBPASS", "OPENAI_API_KEY2", "TOKEN2", "apiKey")),
        *((name, RANDOM, RANDOM) for name in ("SEARCH", "SECRET_KEY_BASE", "API_KEY_USER")),
        ("SEARCH", "correct-horse-battery-staple", "correct-horse-battery-staple"),
        ("DB_PASS", "xKqPzLmWvB", "xKqPzLmWvB"),
        ("SALT", f"/{RANDOM}/+==", f"/{RANDOM}/+=="),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}/abc", f"/{RANDOM}/abc"),
        ("SUPABASE_ANON", JWT, JWT),
        ("OPENAI_API_KEYS", f"{RANDOM[::-1]}, {RANDOM}", RANDOM),
        ("STORAGE", f"AccountName=a;AccountKey={RANDOM}==;EndpointSuffix=example.net", f"{RANDOM}=="),
        ("DATABASE", f"host=db user=app password={KEY}", KEY),
        ("JDBC_URL", f"jdbc:postgresql://db/app?user=app&password={KEY}", KEY),
        ("BLOB_URL", f"https://blobs.example.com/a?sv=2024&sig={RANDOM}%3D", f"{RANDOM}="),
        ("REPO_URL", f"https://ghp_{RANDOM}@git.example.com/a/b", f"ghp_{RANDOM}"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer {RANDOM}", RANDOM),
        ("SERVICE_ACCOUNT", ACCOUNT, RANDOM),
        ("DATABASE_URL", "postgresql://app:p%40ss-word@db/app", "p@ss-word"),
        ("ALERTS", "https://hooks.example.com/services/T0/B0/abcdefghij0123456789", "abcdefghij0123456789"),
        ("NOTIFY_WEBHOOK_URL", "https://example.com/in/abc", "https://example.com/in/abc"),
    ],
)
def test_a_secret_is_replaced_everywhere(name, value, secret):
    scrubber = Scrubber([(name, value)], named=[name])
    assert scrubber.data({"text": f"<{secret}>"}) == {"text": "<[REDACTED]>"}
    assert (scrubber.prose(secret), scrubber.replaced) == ("[REDACTED]", {name})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SHARD_KEY", "warehouse_number"),
        ("LOOKUP_KEY", "warehouse_number"),
        ("SORT_KEY", "created-at-descending"),
        ("TIER", "staging"),
        ("MONKEY", "a long name of an animal"),
        ("MODEL", "claude-sonnet-4-5-20250929"),
        ("EXPORT_BUCKET", "acme-production-exports-eu-west"),
        ("GIT_SHA", "0123456789abcdef0123456789abcdef01234567"),
        ("OPENAI_API_KEY", "ollama"),
        ("OPENAI_API_KEY", "sk-no-key-required-1234"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("TOKEN_FILE", "/run/secrets/token-1"),
        ("MAX_TOKENS", "1000000"),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("PWD", "/home/me/project-1"),
        ("OPENAI_BASE_URL", "https://models.example.com/v1"),
        ("MODEL_A", "claude-sonnet-4-5-20250929"),
        ("LLM", "Llama-4-Maverick-17B-128E-Instruct-FP8"),
        ("PINECONE_INDEX", "customer-support-articles-prod"),
        ("SOURCE", "customer_support_articles_v2"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "keys/service-account.json"),
        ("SSH_PRIVATE_KEY", "~/.ssh/id_ed25519"),
        ("AUTH_PROVIDER", "google-oauth2"),
        ("AUTH_ISSUER", "https://login.example.com/"),
        ("TOKEN_ENCODING", "cl100k_base"),
        ("PASS_THRESHOLD", "0.7500"),
        ("REDIS_KEY", "jobs:pending:high"),
        ("LABEL_KEY", "groundTruthLabel"),
        ("SHARD_KEY_2", "warehouse-number"),
        ("OPENAI_API_KEY", "sk-..."),
        ("DOCS", "https://example.com/reference/hooks"),
    ],
)
def test_what_is_no_secret_stays_in_data(name, value):
    assert Scrubber([(name, value)], named=[name]).data([value]) == [value]


def test_the_ordinary_lines_of_a_service_account_are_no_secret():
    assert Scrubber([("GOOGLE_CREDENTIALS", ACCOUNT)]).find(b'{\n  "type": "service_account",\n}') is None


def test_a_project_whose_template_and_compose_file_repeat_its_env_file_runs_without_them(
    project, board, work
):
    for name in (".env", ".env.example"):
        project.write(name, f"DATABASE_URL=postgresql://app:{KEY}@localhost/app")
    project.write("docker-compose.yml", f"services: {{db: {{environment: {{POSTGRES_PASSWORD: {KEY}}}}}}}")
    code = "output = [Path(name).exists() for name in ('.env.example', 'docker-compose.yml')]"
    assert work.finish(board, {"code": code}).output("s0") == [False, False]


def test_logs_hide_more_than_data():
    scrubber = Scrubber([("DB_PASS", "swordfish"), ("TIER", "staging")], named=["TIER"])
    assert scrubber.prose("swordfish on staging") == "[REDACTED] on staging"


def test_source_and_results_that_only_look_secret_are_left_as_they_are(project, board, work, monkeypatch):
    monkeypatch.setenv("SHARD_KEY", "warehouse_number")
    project.write(".env", "TIER=staging")
    project.write("helper.py", "SIZE = len('warehouse_number')")
    code = "import helper; output = [helper.SIZE, f'exports/{os.environ[\"TIER\"]}/rows.csv']"
    view = work.finish(board, {"code": code}, evaluate={"env": ["TIER"]}).poll()
    assert (view.cards[0].output, view.warnings) == ([16, "exports/staging/rows.csv"], [])


@pytest.mark.parametrize(
    ("stage", "file", "place"),
    [
        ({}, "helper.py", r"helper\.py: line 2"),
        ({"for_each": {"file": "../rows.jsonl"}}, "../rows.jsonl", "for_each: row 2"),
        ({"folders": {"given": "../data"}}, "../data/notes.txt", r"notes\.txt: line 2"),
        ({"for_each": ["a", KEY]}, None, r"items\[1\]"),
        ({"params": {"login": {"word": KEY}}}, None, r"params\.login\.word"),
        ({"inputs": {"text": {"value": f"use {KEY}"}}}, None, r"inputs\.text"),
    ],
)
def test_a_secret_in_the_users_files_is_refused_with_its_place(project, board, work, stage, file, place):
    project.write(".env", f"DB_PASS={KEY}")
    if file:
        project.write(file, f'"first"\n"{KEY}"\n')
    with pytest.raises(BadInput, match=f"{place}.*DB_PASS") as refusal:
        work.submit(board, {"role": "item", **stage})
    assert (KEY in str(refusal.value), board.runs()) == (False, [])


@pytest.mark.parametrize(
    "env", [{"API_KEY": "abcd1234efgh"}, {"DATABASE": "postgresql://app:abcd1234@db/app"}]
)
def test_a_credential_that_is_written_in_a_config_is_refused(board, work, env):
    role = {"adapter": "command", "config": {"argv": ["true"], "env": env}}
    with pytest.raises(BadInput, match=r"roles\.r\.config\.env\.\w+: is a credential"):
        work.submit(board, {"role": "r"}, r=role)


def test_the_user_is_told_where_an_instruction_a_note_or_a_result_was_scrubbed(project, board, work):
    project.write(".env", f"DB_PASS={KEY}")
    run = work.finish(
        board,
        {"code": "output = os.environ['DB_PASS']", "params": {"instruction": f"Log in with {KEY}"}},
        {"id": "gate", "type": "human_gate", "depends_on": ["s0"]},
    )
    (warning,) = run.warnings
    assert "stages[0]: a credential in it is replaced" in warning
    assert (run.card("s0").instruction, run.output("s0")) == ("Log in with [REDACTED]", "[REDACTED]")
    told = "s0: the value of DB_PASS is a secret, and is stored as [REDACTED]"
    assert (run.poll().warnings, told in project.run("poll", "last", code=None).stderr) == ([told], True)
    run.approve("gate", note=f"Next time use {KEY}")
    assert "the note" in run.warnings[0]


@pytest.mark.parametrize("has_files", [False, True])
def test_the_store_is_private_in_a_home_that_was_there_before(project, work, has_files):
    project.home.mkdir(0o755)
    if has_files:
        Board.open(home=project.home).runs()
        for path in (project.home, *project.home.iterdir()):
            path.chmod(0o755)
    project.run("submit", *work.arguments({"type": "report"}), "--wait")
    ours = [each for each in project.home.iterdir() if each.name != ".gitignore"]
    assert {"store.sqlite", "runs", "fleet"} <= {each.name for each in ours}
    assert [each.name for each in ours if each.stat().st_mode & 0o077] == []
