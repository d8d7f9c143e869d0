import os
import subprocess
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from dispatch.testing import inline_board
from dispatch.web.app import create_app
from tests.support.project import Project
from tests.web.chromium import chromium
from tests.web.work import TOKEN, Submitter, roles_in

_PATIENCE_MS = 90_000

_VIEW = """
from markupsafe import Markup
from dispatch.views import *

def of_many(request):
    return [Note(f"{request.card.children} programs ran")]

def view(request):
    text = Markup(request.card.params["text"])
    if request.query.get("show") == "fault":
        raise KeyError("no such figure")
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"><script>top.ran=1</script></svg>'
    return [
        Note(text, text),
        Choice(text, "show", {"scores": "Scores", "fault": "Fault", text: text}),
        Facts(text, {text: text, "Shown": request.query.get("show", "nothing"), "Mean": 0.123456}),
        Table(text, [text, "n", "score"], [[Link(text, request.card.stage, query={"show": "scores"}), 12345, 0.5], [Note(text, "bad"), None, 1]]),
        SideBySide(text, {text: [Text(text, text)], "After": [Diff(text, Markup("--- a\\n+++ b\\n-old\\n+") + text)]}),
        Graph(text, [Vertex("seed"), Vertex(text, ["seed"], text, "good", Link(text, request.card.stage))]),
        Transcript(text, [{"role": text, "content": text}]),
        Figure(text, svg),
    ]
"""


@contextmanager
def _inline(folder, store_url=None):
    project = Project(folder)
    with inline_board(project.home, store_url=store_url) as board:
        web = Submitter(board, roles_in(project))
        web.app = create_app(board, TOKEN)
        with TestClient(web.app, headers={"Authorization": f"Bearer {TOKEN}"}) as web.client:
            yield web


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """The board's application on an in-process node, with a client that has the token."""
    with _inline(tmp_path_factory.mktemp("web")) as made:
        yield made


@pytest.fixture(params=["sqlite", "postgres"])
def empty_web(request, tmp_path):
    """Like `web`, on a new store of each kind."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    with _inline(tmp_path, url) as made:
        yield made


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A real node and a real `dispatch board`, which has a third party's view of `command` cards."""
    project = Project(tmp_path_factory.mktemp("fleet"))
    project.write("plugin/their_view.py", _VIEW)
    project.write("plugin/theirs-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
    project.write(
        "plugin/theirs-1.dist-info/entry_points.txt",
        "[dispatch.views]\ncommand = their_view:view\ncommand.for-each = their_view:of_many\n",
    )
    try:
        made = Submitter(project.board(), roles_in(project))
        made.project = project
        made.serve = lambda port=0: _serve(project, port)
        project.node()
        made.server, made.link = made.serve()
        made.url = made.link.partition("/?")[0]
        yield made
    finally:
        project.close()


def _serve(project, port):
    path = os.pathsep.join(filter(None, [str(project.folder / "plugin"), project.env.get("PYTHONPATH")]))
    env = {"DISPATCH_BOARD_TOKEN": TOKEN, "PYTHONPATH": path}
    server = project.start("board", "--port", port, env=env, stdout=subprocess.PIPE, text=True)
    with server.stdout:
        return server, server.stdout.readline().strip()


# Not for the whole session: while Playwright runs, its event loop is in the way of other tests' own.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium() as launched:
        yield launched


@contextmanager
def signed_in(browser, link):
    """A tab. The test fails if a script throws, the page's policy is broken, or a request leaves loopback."""
    context = browser.new_context(base_url=link.partition("/?")[0])
    context.set_default_timeout(_PATIENCE_MS)
    faults = []
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    context.on(
        "request",
        lambda asked: asked.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(asked.url),
    )
    context.request.get(link, max_redirects=0, max_retries=2)
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture
def page(browser, fleet):
    with signed_in(browser, fleet.link) as tab:
        yield tab
