"""Files that are larger than a chunk, or than one of the store's parts. Their memory is in benchmarks/big_files.py."""

import hashlib
import random
import re
from itertools import pairwise

import pytest
from hypothesis import given, strategies as st
from sqlalchemy import delete, select, update

from dispatch import BadInput, NotFound
from dispatch.model import bounds
from dispatch.model.security.scrub import Scrubber
from dispatch.snapshots import folders
from dispatch.store.blobs import BlobWriter, blob_size, read_blob, stream_blob
from dispatch.store.tables import blobs

PART = 4 * bounds.MB
SECRET = "correct-horse-9"
# One holds another, one overlaps itself, and one holds what the others are replaced by.
TANGLED = {"A_TOKEN": "ab1ab1ab", "B_TOKEN": "1ab1ab", "C_TOKEN": "TED]b1"}
TEXTS = st.lists(st.sampled_from([*TANGLED.values(), "a", "b", "1", "b1", "\n", "é"]), max_size=12).map(
    "".join
)
CUTS = st.lists(st.integers(0, 60), max_size=12)


def cut(content, places):
    borders = [0, *sorted(places), None]
    return [content[start:end] for start, end in pairwise(borders)]


def put(store, content):
    writer = BlobWriter(store)
    reference = folders.pack_chunks(cut(content, [3, PART + 5]), writer.put)
    writer.flush()
    return reference


def change_blobs(store, statement):
    with store.write() as transaction:
        transaction.connection.execute(statement)


@given(TEXTS, CUTS)
def test_content_is_scrubbed_like_text_wherever_it_is_cut(text, places):
    whole = Scrubber(TANGLED.items())
    in_chunks = whole.fresh()
    assert b"".join(in_chunks.content(cut(text.encode(), places))).decode() == whole.text(text)
    assert in_chunks.replaced == whole.replaced


@given(TEXTS, CUTS)
def test_a_secret_and_its_line_are_found_wherever_the_content_is_cut(text, places):
    secret = TANGLED["A_TOKEN"]
    search = Scrubber([("A_TOKEN", secret)]).search()
    found = next(filter(None, map(search.feed, cut(text.encode(), places))), None)
    assert found == (("A_TOKEN", text.partition(secret)[0].count("\n") + 1) if secret in text else None)


def test_a_blob_comes_back_whole_whatever_its_size(any_board):
    store = any_board._store
    for size in (0, bounds.CHUNK_BYTES + 1, PART, PART + 1, 2 * PART):
        content = random.Random(size).randbytes(size)
        reference = put(store, content)
        assert reference == f"file:{hashlib.sha256(content).hexdigest()}"
        assert (read_blob(store, reference) == content, blob_size(store, reference)) == (True, size)
        assert max(map(len, stream_blob(store, reference))) <= PART


def test_half_a_blob_is_never_read_and_is_pruned(any_board, tmp_path):
    store = any_board._store
    reference = put(store, bytes(3 * PART))
    chunks = stream_blob(store, reference)
    change_blobs(store, delete(blobs).where(blobs.c.part == 2))
    with pytest.raises(NotFound):
        folders.unpack(reference, lambda _: chunks, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()

    # This is what a writer leaves that dies before its last write.
    change_blobs(store, delete(blobs).where(blobs.c.part == 0))
    with pytest.raises(NotFound):
        stream_blob(store, reference)
    assert any_board.prune(0)["blobs"] == 0
    change_blobs(store, update(blobs).values(used_at=0))
    assert any_board.prune(0)["blobs"] == 1
    with store.read() as connection:
        assert connection.scalars(select(blobs.c.part)).all() == []


def test_big_bytes_and_files_reach_a_later_card_without_the_secrets_on_their_borders(
    monkeypatch, request, work
):
    monkeypatch.setenv("ACCESS_TOKEN", SECRET)
    board = request.getfixturevalue("board")
    make = f"""
os.umask(0o077)
content = (b"." * {bounds.CHUNK_BYTES - 7} + os.environ["ACCESS_TOKEN"].encode()).ljust({PART - 7}) * 2
card.attach("bytes", content)
output = os.listdir(card.workdir)
file = card.workdir / "file"
file.write_bytes(content)
file.chmod(0o644)
card.attach("file", file)
"""
    read = "import hashlib; output = hashlib.sha256(card.fetch(card.inputs['big']).read_bytes()).hexdigest()"
    stages = {"code": make}, {"code": read, "inputs": {"big": "s0.artifacts.file"}}
    run = work.finish(board, *stages, evaluate={"env": ["ACCESS_TOKEN"]})
    written = (b"." * (bounds.CHUNK_BYTES - 7) + SECRET.encode()).ljust(PART - 7) * 2
    sha256 = hashlib.sha256(written.replace(SECRET.encode(), b"[REDACTED]")).hexdigest()
    assert (run.output("s0"), run.output("s1")) == ([], sha256)
    assert run.card("s0").artifacts == {"bytes": f"file:{sha256}", "file": f"file:{sha256}"}


def test_a_secret_deep_in_a_big_file_is_refused_at_submit(monkeypatch, project, request, work):
    monkeypatch.setenv("ACCESS_TOKEN", SECRET)
    lines = 2 * bounds.CHUNK_BYTES - 7
    project.write("data/big.txt", "").write_text("\n" * lines + SECRET)
    with pytest.raises(BadInput, match=f"big.txt: line {lines + 1}: holds the value of ACCESS_TOKEN"):
        work.submit(request.getfixturevalue("board"), {"code": "pass", "folders": {"data": "data"}})


@pytest.mark.parametrize("saved", ["", "big"])
def test_a_file_past_the_limit_is_refused_before_anything_is_stored(tmp_path, saved):
    (tmp_path / "a").write_text("small")
    with (tmp_path / "big").open("wb") as file:
        file.truncate(bounds.FILE_BYTES + 1)
    stored = {}
    with pytest.raises(BadInput, match=re.escape("big: is larger than the limit of 256 MB")):
        folders.pack_path(tmp_path / saved, stored.__setitem__, lambda _, chunks: chunks)
    assert not stored


def test_a_temporary_folder_that_cannot_take_a_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(BadInput, match=r"gone: cannot take a file.*TMPDIR"):
        folders.pack_chunks([bytes(bounds.CHUNK_BYTES + 1)], {}.__setitem__)


def test_a_file_that_changes_while_it_is_saved_is_stored_under_its_own_hash(tmp_path):
    file = tmp_path / "log"
    file.write_bytes(bytes(2 * bounds.CHUNK_BYTES))
    stored = []

    def put_after_a_change(_, chunks):
        file.write_bytes(b"other")
        stored.extend(chunks)

    reference = folders.pack_path(file, put_after_a_change, lambda _, chunks: chunks)
    assert reference == f"file:{hashlib.sha256(b''.join(stored)).hexdigest()}"
