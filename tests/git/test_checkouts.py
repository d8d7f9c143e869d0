"""Pinning a commit, checking it out and handing it back, with real git and no store."""

import itertools
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from dispatch import BadInput
from dispatch.model.security.scrub import Scrubber
from dispatch.snapshots import folders
from dispatch.snapshots.git import checkouts
from dispatch.snapshots.git.handing_back import hand_back
from dispatch.snapshots.git.pinning import GitSource, pin
from dispatch.snapshots.spool import BlobSpool
from tests.support.repositories import commit, git, make_repository, pack_differently, shell

SECRET = "sk-test-4f9a8b7c6d5e4f3a2b1c"
FILES = {
    "app.py": "one\n",
    "docs/guide.md": "guide\n",
    "run.sh": "true\n",
    ".gitignore": "*.log\nbuild/\n",
    "kept.log": "x\n",
}


class Blobs:
    def __init__(self, folder):
        self.spool = BlobSpool()
        self.vet = folders.refusing_secrets(Scrubber([("MY_API_KEY", SECRET)]))
        self._folders = (folder / f"checkout-{number}" for number in itertools.count())

    def pin(self, location, **options):
        reference, self.warnings = pin(GitSource(location, **options), self.spool.put, self.vet)
        return reference

    def check_out(self, reference):
        return checkouts.check_out(reference, self.spool.get, next(self._folders))

    def hand_back(self, folder, origin):
        reference, self.left_out = hand_back(
            folder, self.state(origin), self.spool.get, self.spool.put, self.vet, folder.parent
        )
        return reference

    def after(self, script, origin):
        """The reference of a checkout in which the script has run."""
        self.folder = self.check_out(origin)
        shell(self.folder, script)
        return self.hand_back(self.folder, origin)

    def state(self, reference):
        return checkouts.read(reference, self.spool.get)

    def diff(self, reference):
        return self.spool.read(self.state(reference).diff).decode()


@pytest.fixture
def blobs(tmp_path):
    return Blobs(tmp_path)


@pytest.fixture
def source(tmp_path):
    return make_repository(tmp_path / "source", FILES)


def everything_in(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)  # noqa: PTH115
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    files = {
        path.relative_to(folder): describe(path) for path in folder.rglob("*") if ".git" not in path.parts
    }
    asked = [
        "status --porcelain=v2 --branch -uall",
        "log --all --format=%H%d",
        "ls-files --stage",
        "stash list",
        "diff --binary",
    ]
    return files, [git(folder, *each.split()) for each in asked]


CHANGES = [
    "echo more >> app.py",
    "echo staged >> app.py; git add app.py; echo unstaged >> app.py",
    "git add -A; git commit -q --allow-empty -m 'A commit'",
    "rm -rf docs",
    "git rm -qrf --cached --ignore-unmatch docs",
    "rm -rf docs; echo now a file > docs",
    r"printf '\000\377\r\n' > image.bin",
    "chmod +x run.sh",
    "echo private > key; chmod 600 key",
    "ln -sfn app.py link; ln -sfn nowhere dangling",
    "mkdir -p empty/inner",
    "echo later > intended; git add -N intended",
    "echo forced > forced.log; git add -f forced.log; git commit -qm forced --allow-empty",
    "git checkout -q --detach",
    "git checkout -qB other; git tag -f -a -m Tag v1",
    r"""echo odd > ':a "b"*'; echo odd > "$(printf 'line\nbreak\377')" """,
    "git gc -q",
    "git update-index --split-index",
]


@pytest.mark.parametrize("seed", range(6))
def test_a_checkout_comes_back_exactly_through_several_cards(blobs, source, seed):
    changes = random.Random(seed // 2).sample(CHANGES, len(CHANGES))[seed % 2 :: 2]
    reference = blobs.pin(source)
    for of_one_card in (changes[:4], changes[4:]):
        reference = blobs.after("\n".join(of_one_card), reference)
        assert everything_in(blobs.check_out(reference)) == everything_in(blobs.folder)
    git(blobs.folder, "add", "--all")
    assert blobs.state(reference).tree == git(blobs.folder, "write-tree")
    git(blobs.check_out(reference), "fsck", "--strict")


def test_a_lock_that_a_killed_git_left_is_no_obstacle(blobs, source):
    reference = blobs.pin(source)
    assert blobs.after("touch .git/index.lock", reference) == reference


def test_every_entry_of_the_stash_is_kept(blobs, source):
    reference = blobs.after(
        "echo a >> app.py; git stash -q; echo b >> app.py; git stash -q", blobs.pin(source)
    )
    assert shell(blobs.check_out(reference), "git stash pop -q 'stash@{1}'; cat app.py") == "one\na"


def test_a_checkout_is_clean_has_the_history_and_can_commit_in_an_empty_home(blobs, source):
    commit(
        source, {".gitattributes": "*.txt text eol=crlf\n", "notes.txt": "a\n", "__pycache__/tracked": "x"}
    )
    reference = blobs.pin(source)
    folder = blobs.check_out(reference)
    assert git(folder, "status", "--porcelain", "--ignored") == ""
    assert git(folder, "log", "--format=%H") == git(source, "log", "--format=%H")
    assert (folder / "notes.txt").read_bytes() == b"a\r\n"
    assert blobs.hand_back(folder, reference) == reference
    shell(folder, 'env -i PATH="$PATH" git commit -q --allow-empty -m Mine')


def test_what_git_ignores_is_left_out_and_named(blobs, source):
    script = "mkdir build __pycache__; touch build/a new.log __pycache__/a; echo y > kept.log; git init -q inner; touch inner/a inner/b.log"
    reference = blobs.after(script, blobs.pin(source))
    assert blobs.left_out == ["build", "new.log", "inner/.git", "inner/b.log"]
    assert (
        git(blobs.check_out(reference), "status", "--porcelain", "--ignored", "-uall")
        == " M kept.log\n?? inner/a"
    )


def test_a_commit_has_one_reference_whatever_the_clone_and_the_ref(blobs, source, tmp_path, monkeypatch):
    pinned = commit(source, {"app.py": "two\n"})
    reference = blobs.pin(source)
    git(source, "tag", "-a", "-m", "Release", "v1")
    commit(source, {"app.py": "three\n"})
    git(tmp_path, "clone", "--quiet", "--bare", source, "bare")
    pack_differently(tmp_path / "bare", monkeypatch)
    url = f"file://{tmp_path}/bare"
    stored = len(list(blobs.spool))
    for location, ref in [
        (source, "v1"),
        (source, pinned[:8]),
        (tmp_path / "bare", "main~1"),
        (url, "v1"),
        (url, pinned),
    ]:
        assert blobs.pin(location, ref=ref) == reference
    assert len(list(blobs.spool)) > stored, "no other pack was made"
    assert blobs.pin(url) == blobs.pin(source, depth=10) != reference


def test_a_shallow_source_and_a_depth_give_a_shallow_checkout(blobs, source, tmp_path):
    commit(source, {"app.py": "two\n"})
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{source}", "shallow")
    reference = blobs.pin(tmp_path / "shallow")
    assert reference == blobs.pin(source, depth=1)
    reference = blobs.after("echo more >> app.py; git commit -qam More", reference)
    assert git(blobs.check_out(reference), "log", "--format=%s") == "More\nChange"


def test_a_sha256_repository_works_too(blobs, tmp_path):
    source = make_repository(tmp_path / "source", init=["--object-format=sha256"])
    reference = blobs.after("echo more >> app.py; git commit -qam More", blobs.pin(source))
    assert everything_in(blobs.check_out(reference)) == everything_in(blobs.folder)


def test_uncommitted_work_in_the_source_is_named_and_left_alone(blobs, source):
    clean = blobs.pin(source)
    assert blobs.warnings == []
    shell(source, "echo dirty >> app.py; touch 'new file'")
    assert blobs.pin(source) == clean
    assert blobs.warnings[0].endswith("without what is not committed: app.py, new file")
    assert git(source, "status", "--porcelain") == ' M app.py\n?? "new file"'


def test_submodules_and_lfs_are_refused_unless_the_user_does_without(blobs, source):
    head = commit(source, {".gitattributes": "*.bin filter=lfs\n", "model.bin": "version https://git-lfs\n"})
    shell(source, f"git update-index --add --cacheinfo 160000,{head},vendor; git commit -qm Vendor")
    with pytest.raises(BadInput, match=r"submodules.*vendor.*submodules: false"):
        blobs.pin(source)
    with pytest.raises(BadInput, match=r"LFS.*model.bin.*lfs: false"):
        blobs.pin(source, skips_submodules=True)
    reference = blobs.pin(source, skips_submodules=True, skips_lfs=True)
    assert blobs.after("true", reference) == reference
    with pytest.raises(BadInput, match="vendor: is a submodule"):
        blobs.after("touch vendor/work", reference)


@pytest.mark.parametrize(
    ("location", "ref", "message"),
    [
        (Path("source"), "mian", 'unknown ref "mian". Did you mean "main"'),
        (Path("source"), "--all", 'unknown ref "--all"'),
        (Path("sorce"), "main", 'Did you mean "source"'),
        (Path("source/docs"), "main", "only a folder within the repository"),
        (Path(), "main", "not a git repository"),
        ("file://{}/source", "mian", 'Did you mean "main"'),
    ],
)
def test_a_wrong_source_says_what_is_wrong(blobs, source, tmp_path, location, ref, message):
    with pytest.raises(BadInput, match=message):
        blobs.pin(tmp_path / location if isinstance(location, Path) else location.format(tmp_path), ref=ref)


def test_nothing_that_a_card_puts_in_git_runs_is_kept_or_hides_a_change(blobs, source, tmp_path):
    ran = tmp_path / "ran"
    script = f"""
    echo changed > app.py; echo changed > run.sh
    git update-index --assume-unchanged run.sh
    echo '* filter=mine diff=mine\napp.py -diff' > .gitattributes
    git init -q inner; touch inner/file
    mkdir .git/hooks; printf '#!/bin/sh\\ntouch {ran}\\n' > .git/hooks/post-index-change; chmod +x .git/hooks/*
    for key in core.fsmonitor filter.mine.clean filter.mine.smudge diff.mine.textconv diff.external; do
        git config $key 'touch {ran}'; git -C inner config $key 'touch {ran}'
    done
    git config remote.origin.url https://me:hunter2@example.com/repo
    """
    reference = blobs.after(script, blobs.pin(source))
    folder = blobs.check_out(reference)
    shell(folder, "git status; git add -A; git diff --cached")
    assert not ran.exists()
    assert not any(b"hunter2" in blobs.spool.read(each) for each in blobs.spool)
    assert blobs.diff(reference).count("\n+changed\n") == 2
    # In the card's own repository, they do run.
    git(blobs.folder, "status")
    assert ran.exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"echo {SECRET} > notes", r"notes \(git object \w+\): line 1: holds the value of MY_API_KEY"),
        (
            f"echo {SECRET} > notes; git add notes; git commit -qm Oops; git rm -q notes; git commit -qm Gone",
            "MY_API_KEY",
        ),
        (f"git commit -q --allow-empty -m {SECRET}", "MY_API_KEY"),
        (f"git branch {SECRET}", "MY_API_KEY"),
        ("rm -rf .git", "its .git folder is gone"),
        ("git checkout -q --orphan new", "HEAD names no commit"),
        ("ln -s ../outside link", "link: is a link to ../outside"),
        ("mv .git/refs refs; ln -s ../refs .git/refs", "not a plain file"),
        ("mkfifo docs/.gitignore", "not a file, a folder or a link"),
        (
            "echo a > app.py; git commit -qam A; git checkout -q base; echo b > app.py; git commit -qam B; ! git merge work",
            "middle of a merge",
        ),
    ],
)
def test_what_cannot_be_kept_exactly_is_refused(blobs, source, script, message):
    with pytest.raises(BadInput, match=message):
        blobs.after(script, blobs.pin(source))
    assert not any(SECRET.encode() in blobs.spool.read(each) for each in blobs.spool)


def test_a_secret_in_an_old_commit_is_refused_unless_the_depth_leaves_it_out(blobs, source):
    commit(source, {"app.py": SECRET})
    commit(source, {"app.py": "clean"})
    with pytest.raises(BadInput, match=r"in its history, app.py .*MY_API_KEY.*set depth"):
        blobs.pin(source)
    blobs.pin(source, depth=1)


def test_a_link_of_the_pinned_commit_may_lead_anywhere(blobs, source):
    shell(source, "ln -s ../elsewhere/config config; git add config; git commit -qm Link")
    reference = blobs.after("echo more >> app.py", blobs.pin(source))
    shutil.rmtree(source)
    assert (blobs.check_out(reference) / "config").readlink() == Path("../elsewhere/config")


def test_a_checkout_is_never_written_over_a_repository(blobs, source):
    with pytest.raises(BadInput, match="is a git repository already"):
        checkouts.check_out(blobs.pin(source), blobs.spool.get, source)


def test_a_file_that_nobody_touched_is_no_change_though_git_would_convert_it(blobs, source):
    commit(source, {"dos.txt": "a\r\nb\n", "edited.txt": "a\r\n", "id.c": "$Id: old $\n"})
    shell(
        source, "echo '*.txt text\n*.c ident' > .gitattributes; git add .gitattributes; git commit -qm Rules"
    )
    reference = blobs.after("echo more >> edited.txt", blobs.pin(source))
    assert re.findall(r"(?m)^\+\+\+ b/(.*)", blobs.diff(reference)) == ["edited.txt"]
