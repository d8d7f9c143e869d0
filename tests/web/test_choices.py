"""A gate's choices and a git folder's diff, on the board and in its API."""

from playwright.sync_api import expect

from tests.support.repositories import make_repository
from tests.support.waiting import until
from tests.web.test_browser import button, open_live, press
from tests.web.work import MARKUP, gate, stage

PICK = {"id": "pick", "type": "human_gate", "choose": "drafts.output"}
EDIT = """
def edit(card):
    assert card.item != "fail", "no idea"
    (card.folder("code") / "app.py").write_text(card.item + "\\n")
    return {"summary": "Edited."}
"""


def test_patches_stand_side_by_side_and_a_click_chooses_one(page, fleet, tmp_path):
    function = f"{fleet.project.write('editing/edit.py', EDIT)}:edit"
    roles = {"roles": {"editor": {"adapter": "function", "config": {"function": function}}}}
    code = {"git": str(make_repository(tmp_path / "repo"))}
    drafts = {
        "id": "drafts",
        "role": "editor",
        "for_each": [MARKUP, "fail", "plain"],
        "on_failure": "continue",
    }
    run = fleet.board.submit({"stages": [drafts | {"folders": {"code": code}}, PICK]}, roles)
    run.wait(120)
    open_live(page, f"/runs/{run.id}/cards/pick")

    columns = [page.get_by_role("listitem", name=f"Choice {number}") for number in range(3)]
    expect(columns[0].locator(".added")).to_have_text(f"+{MARKUP}")
    expect(columns[1]).to_contain_text("no idea")
    expect(columns[1].get_by_role("button")).to_have_count(0)
    assert len({column.bounding_box()["y"] for column in columns}) == 1
    press(button(page, "Choose 0"))

    until(lambda: run.summary().status == "completed")
    assert run.card("pick").artifacts == run.card("drafts/0").artifacts
    expect(page.locator("#diffs .removed")).to_have_text("-one")
    expect(page.locator("#attempts")).to_contain_text("Choice 0 by")
    assert page.evaluate("window.ran") is None


def test_a_long_diff_is_read_on_its_own_page_and_not_in_the_inbox(empty_web, project, tmp_path):
    function = f"{project.write('editing/edit.py', EDIT.replace('card.item + ', '300_000 * '))}:edit"
    roles = {"roles": {"editor": {"adapter": "function", "config": {"function": function}}}}
    edit = {
        "id": "edit",
        "role": "editor",
        "folders": {"code": {"git": str(make_repository(tmp_path / "repo"))}},
    }
    empty_web.board.submit({"stages": [edit, gate("review", "edit")]}, roles).wait(120)
    assert "The work is too long for this page" in empty_web.client.get("/inbox").text


def test_the_api_lists_the_choices_and_takes_only_one_of_them(web):
    run = web.finish(stage("drafts", output=["a", "b"]), PICK)
    card = web.client.get(f"/api/runs/{run.id}/cards/pick").json()
    assert [(choice["number"], choice["value"]) for choice in card["choices"]] == [(0, "a"), (1, "b")]
    assert "Choose 1" in web.client.get("/inbox").text

    def approve(**move):
        return web.client.post(f"/api/runs/{run.id}/approve", json={"stage": "pick", **move})

    for move in ({}, {"choice": 2}, {"choice": True}, {"choice": 1, "subject": "earlier"}):
        assert approve(**move).is_client_error
    assert (
        approve(choice=1, subject=card["subject"]).json()["message"] == f"Chose 1 at pick of test ({run.id})."
    )
    run.wait(120)
    assert run.output("pick") == "b"
