"""Makes docs/images/ again, by following the guides in Chromium: python -m tests.product.make_pictures"""

import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tests.product.test_manual import ROOT, follow
from tests.support.project import Project
from tests.support.waiting import until
from tests.web.chromium import chromium

# A made-up run that has a card in each column of the board.
_RELEASE = {
    "workflow.yaml": """
        workflow_id: release-2.4
        stages:
          - {id: research, role: researcher}
          - {id: draft, role: writer, inputs: {changes: research.summary}}
          - {id: verify, role: tester, for_each: [debian, windows, macos, alpine, arch, nixos], on_failure: continue}
          - {id: review, type: human_gate, depends_on: [draft], prompt: "May these notes be published?"}
          - {id: publish, role: writer, depends_on: [review, verify]}
    """,
    "map.yaml": """
        roles:
          researcher: {adapter: function, config: {function: "steps.py:research"}}
          writer: {adapter: function, config: {function: "steps.py:write"}}
          tester:
            adapter: function
            config: {function: "steps.py:verify"}
            limits: {concurrency: 3}
    """,
    "steps.py": """
        def research(card):
            card.charge(0.42)
            return "14 changes since 2.3, two of them breaking"

        def write(card):
            card.charge(0.31)
            return "Version 2.4 starts faster and adds a dark theme"

        def verify(card):
            card.charge(0.02)
            if card.item == "windows":
                raise RuntimeError("the installer is not signed")
            if card.item != "debian":
                card.sleep(120)
            return "Installs and upgrades cleanly"
    """,
}


def follow_guide(name, project, before):
    follow(ROOT / f"docs/guides/{name}.md", project, before=before)


def open_board(project, page, path):
    server = project.start("board", "--port", 0, stdout=subprocess.PIPE, text=True)
    with server.stdout:
        link = server.stdout.readline().strip()
    page.goto(link)
    page.goto(link.partition("/?")[0] + path)
    page.get_by_text("Live", exact=True).wait_for()


def board(project, page):
    for name, text in _RELEASE.items():
        project.write(name, text)
    goal = "Write, verify and approve the notes for release 2.4"
    project.run("submit", "workflow.yaml", "--map", "map.yaml", "--goal", goal)
    run = project.board().run("last")
    until(lambda: run.poll().needs_person and run.card("verify/4").state == "running")
    page.set_viewport_size({"width": 1280, "height": 645})
    open_board(project, page, f"/runs/{run.id}")
    picture = page.screenshot()
    run.cancel()
    return picture


def review(project, page):
    follow_guide("workflow-with-review", project, before="Approve it")
    page.set_viewport_size({"width": 900, "height": 410})
    open_board(project, page, "/inbox")
    return page.screenshot()


def report(project, page):
    follow_guide("evaluate-models", project, before="Use real models and data")
    page.set_viewport_size({"width": 900, "height": 613})
    page.goto((project.folder / "report.html").as_uri())
    return page.screenshot()


def forecast(project, page):
    follow_guide("fit-a-kernel", project, before="Predict")
    page.goto((project.folder / "forecast.svg").as_uri())
    return page.locator("svg").screenshot()


def main():
    with chromium() as browser:
        for picture in (board, review, report, forecast):
            with tempfile.TemporaryDirectory() as scratch, closing(browser.new_page()) as page:
                folder = Path(scratch, "project")
                folder.mkdir()
                with closing(Project(folder)) as project:
                    project.env["LOGNAME"] = "ann"
                    (ROOT / f"docs/images/{picture.__name__}.png").write_bytes(picture(project, page))


if __name__ == "__main__":
    main()
