"""Folders on their way to a stage, from a user's disk or from another stage."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput, output_folder
from dispatch.snapshots import folders
from dispatch.snapshots.spool import BlobSpool

DESCRIBE = """
def describe(path):
    if path.is_symlink():
        return f"-> {path.readlink()}"
    return f"{path.stat().st_mode & 0o777:o}" + "/" * path.is_dir()
top = card.folder("given") if card.folders else Path()
output = {str(each.relative_to(top)): describe(each) for each in top.rglob("*")}
"""
PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nbm90IGEga2V5\n-----END OPENSSH PRIVATE KEY-----\n"


@pytest.fixture(autouse=True)
def _usual_mask():
    if os.umask(0o022) != 0o022:
        pytest.skip("the modes here assume the usual mask")


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


def round_trip(source, target):
    blobs = BlobSpool()
    reference = folders.pack_path(source, blobs.put, lambda _, chunks: chunks)
    return folders.unpack(reference, blobs.get, target)


def test_an_artifact_keeps_its_links_empty_folders_and_modes(board, work):
    make = """
built = card.workdir / "built"
(built / "empty").mkdir(parents=True)
for name, mode in {"run.sh": 0o755, "key": 0o600, "frozen": 0o444}.items():
    (built / name).write_text(name)
    (built / name).chmod(mode)
(built / "latest").symlink_to("key")
(built / "absolute").symlink_to(built / "empty")
card.attach("built", built)
card.attach("run.sh", built / "run.sh")
"""
    stages = {"code": make}, {"code": DESCRIBE, "folders": {"given": "s0.artifacts.built"}}
    run = work.finish(board, *stages)
    assert run.output("s1") == {
        "run.sh": "755",
        "key": "600",
        "frozen": "444",
        "empty": "755/",
        "latest": "-> key",
        "absolute": "-> empty",
    }
    assert (run.artifact("s0", "built/latest"), run.artifact("s0", "run.sh")) == (b"key", b"run.sh")
    assert os.access(run.save_artifact("s0", "run.sh", "saved.sh"), os.X_OK)

    # Fixtures give the same folder back after a trip through git, so the second stage's is not stale.
    run.export_fixtures("recorded")
    git("recorded", "init")
    git("recorded", "add", ".")
    git("recorded", "checkout-index", "--all", "--prefix=../cloned/")
    replayed = board.submit(work.files(*stages)[0], "cloned/runtime-map.json")
    assert (replayed.wait(60).status, replayed.card("s0").artifacts) == (
        "completed",
        run.card("s0").artifacts,
    )


@pytest.mark.parametrize("make", [lambda path: path.symlink_to("/etc/hostname"), os.mkfifo])
def test_what_an_artifact_cannot_keep_is_an_error(tmp_path, make):
    (tmp_path / "built").mkdir()
    make(tmp_path / "built" / "odd")
    with pytest.raises(BadInput, match=r"odd.*cannot be kept"):
        round_trip(tmp_path / "built", tmp_path / "copy")


@pytest.mark.parametrize(
    "links", [{"out": ".."}, {"a/up": "..", "out": "a/up/.."}, {"out": "..", "out/planted": "."}]
)
def test_a_stored_link_cannot_lead_out_of_its_folder(tmp_path, links):
    manifest = json.dumps({name: {"link": target} for name, target in links.items()})
    with pytest.raises(BadInput, match="leads outside"):
        folders.unpack("folder:", lambda _: [manifest.encode()], tmp_path / "copy")
    assert [each for each in tmp_path.rglob("*") if each.is_symlink()] == []


TREES = st.recursive(
    st.tuples(st.binary(max_size=4), st.sampled_from([0o644, 0o755, 0o600, 0o444, 0o664, 0o700])),
    lambda inner: st.dictionaries(st.sampled_from(["a", "b é", ".c", "link"]), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from("xyz"), TREES))
def test_any_folder_comes_back_as_it_was(tmp_path_factory, tree):
    def write(path, node):
        if isinstance(node, tuple):
            path.write_bytes(node[0])
            path.chmod(node[1])
        else:
            path.mkdir()
            for name, inner in node.items():
                write(path / name, inner)

    def read(path):
        if path.is_file():
            return path.read_bytes(), path.stat().st_mode & 0o777
        return {each.name: read(each) for each in path.iterdir()}

    base = tmp_path_factory.mktemp("tree")
    write(base / "source", tree)
    assert read(round_trip(base / "source", base / "copy")) == tree


def test_a_handed_folder_keeps_all_that_git_tracks(project, board, work):
    tracked = ["build.log", "node_modules/left-pad/index.js", ".env.ci", "tests/key.pem"]
    for name in [*tracked, "new.py", "other.log", "prod.env"]:
        project.write(f"../repo/{name}", PRIVATE_KEY if name.endswith(".pem") else "x")
    repo = project.write("../repo/.gitignore", "*.log").parent.resolve()
    git(repo, "init")
    git(repo, "add", "--force", *tracked)
    run = work.finish(board, {"code": DESCRIBE, "folders": {"given": str(repo)}})
    files = {name for name, kind in run.output("s0").items() if not kind.endswith("/")}
    assert files == {*tracked, "new.py", ".gitignore"}
    assert run.warnings == [
        f"{repo}: is handed over without what is private or ignored by git: other.log, prod.env"
    ]


@pytest.mark.parametrize("pattern", ["data/", "data/*", "/data"])
@pytest.mark.parametrize("in_repository", [True, False])
def test_a_named_folder_is_whole_although_git_ignores_it(project, board, work, pattern, in_repository):
    project.write(".gitignore", f"{pattern}\n*.log")
    for name in ("rows.csv", "old.log"):
        project.write(f"data/{name}", "x")
    if in_repository:
        git(project.folder, "init")
    run = work.finish(board, {"code": DESCRIBE, "folders": {"given": "data"}})
    assert run.output("s0").keys() == ({"rows.csv"} if in_repository else {"rows.csv", "old.log"})


def test_a_handed_folder_that_cannot_be_kept_is_refused(project, board, work, tmp_path):
    project.write("data/prod.env", "A=1")
    files = work.files({"role": "item", "folders": {"given": "data"}})
    with pytest.raises(BadInput, match="leaves no file"):
        board.check(*files)
    (project.folder / "data" / "outside").symlink_to(tmp_path / "marks.jsonl")
    with pytest.raises(BadInput, match="outside: is a link to"):
        board.check(*files)


@pytest.mark.parametrize("has_git", [True, False])
def test_a_snapshot_leaves_out_what_is_private_however_it_is_marked(
    project, board, work, tmp_path, monkeypatch, has_git
):
    git(project.folder, "init")
    project.write(".git/info/exclude", "local.txt")
    project.write("../settings/git/ignore", "*.private")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("DEPLOY_TOKEN", "a1b2c3d4e5f6")
    if not has_git:
        monkeypatch.setenv("PATH", str(tmp_path))
    for name in (
        ".envrc",
        "prod.env",
        "local.txt",
        "notes.private",
        "dispatch.toml",
        "kept.txt",
        "shop/store.sqlite",
    ):
        project.write(name, "")
    project.write("deploy_key", PRIVATE_KEY)
    project.write("exports.sh", "export DEPLOY_TOKEN='a1b2c3d4e5f6'")
    project.write("../elsewhere/secret.txt", "x")
    for name, target in {
        "file": "../elsewhere/secret.txt",
        "folder": "../elsewhere",
        "inner": "kept.txt",
    }.items():
        (project.folder / name).symlink_to(target)
    found = work.finish(board, {"code": DESCRIBE}).output("s0")
    assert found.keys() == {"steps.py", "kept.txt", "inner", "shop", "shop/store.sqlite"}


def test_a_link_to_another_part_of_the_project_brings_its_content_unless_that_is_private(project, board):
    project.write(
        "job/steps.py",
        "import os\ndef names(card): return [sorted(os.listdir()), open('common/a.txt').read()]",
    )
    project.write("common/a.txt", "shared")
    project.write(".env", "A=1")
    (project.folder / "job" / "common").symlink_to("../common")
    (project.folder / "job" / "settings").symlink_to("../.env")
    role = {"adapter": "function", "config": {"function": "job/steps.py:names"}}
    run = board.submit({"stages": [{"id": "s", "role": "r"}]}, {"roles": {"r": role}})
    assert run.wait(60).cards[0].output == [["common", "steps.py"], "shared"]


def test_a_file_that_is_named_travels_even_through_a_link_or_when_it_looks_private(project, board):
    project.write("real/prod.env", "A=1")
    Path("alias").symlink_to("real")
    role = {"adapter": "command", "config": {"argv": ["cat", "alias/prod.env"]}}
    run = board.submit({"stages": [{"id": "s", "role": "r"}]}, {"roles": {"r": role}})
    assert run.wait(60).cards[0].output == "A=1"


def test_of_an_output_folder_only_what_the_user_has_added_travels(project, board, work):
    with output_folder(project.folder / "out") as out:
        (out / "report.md").write_text("ours")
    assert "out" not in work.finish(board, {"code": DESCRIBE}).output("s0")
    project.write("out/rows.csv", "mine")
    shipped = work.finish(board, {"code": DESCRIBE}).output("s0")
    assert [name for name in shipped if name.startswith("out/")] == ["out/rows.csv"]


def test_a_long_summary_reaches_the_next_stage_whole(board, work):
    run = work.finish(
        board,
        {"code": "output = 'x' * 300_000"},
        {"code": "output = len(card.inputs['text'])", "inputs": {"text": "s0.summary"}},
    )
    assert run.output("s1") == 300_000
