"""The rule for folders that commands write."""

import pytest

from dispatch import BadInput, check_output_folder, mark_as_output, output_folder


def names(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.name[0] != ".")


@pytest.fixture
def used(tmp_path):
    with output_folder(tmp_path / "out") as folder:
        (folder / "logs").mkdir()
        (folder / "logs" / "first.txt").write_text("first")
        (folder / "latest").symlink_to("logs")
    return folder


def test_a_folder_that_is_wholly_ours_is_wholly_replaced(used):
    with output_folder(used):
        (used / "second.txt").write_text("second")
    assert names(used) == ["second.txt"]


@pytest.mark.parametrize(
    ("name", "cause"), [("logs/mine.md", "did not write"), ("logs/first.txt", "changed")]
)
def test_a_file_that_the_user_added_or_edited_is_never_touched(used, name, cause):
    (used / name).write_text("mine")
    before = names(used)
    with pytest.raises(BadInput, match=f"{name}.*{cause}"), output_folder(used):
        pass
    assert (names(used), (used / name).read_text()) == (before, "mine")


def test_a_write_that_failed_halfway_can_be_done_again(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path):
        (tmp_path / "half.txt").write_text("half")
        raise KeyboardInterrupt
    with output_folder(tmp_path):
        assert names(tmp_path) == []


def test_an_output_of_the_last_release_is_kept_and_not_called_a_stranger(tmp_path):
    (mark_as_output(tmp_path) / "results.jsonl").write_text("perhaps edited")
    with pytest.raises(BadInput, match=r"results\.jsonl, and no list .* Delete the folder"):
        check_output_folder(tmp_path)


def test_a_file_in_the_way_is_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for folder in (tmp_path / "notes", tmp_path / "notes" / "below"):
        with pytest.raises(BadInput, match="not a writable folder"):
            check_output_folder(folder)


def test_a_users_folder_is_never_marked_as_ours(tmp_path):
    (tmp_path / "rows.csv").write_text("a")
    assert [each.name for each in mark_as_output(tmp_path).iterdir()] == ["rows.csv"]
