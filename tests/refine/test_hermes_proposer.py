"""A real Hermes profile as the proposer. Only its model is scripted."""

import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from tests.hermes.real_hermes import RealHermes
from tests.support.waiting import until


def test_a_hermes_profile_edits_the_candidate_in_place(study, tmp_path):
    given = []

    def edit(card):
        folders = dict(re.findall(r'The folder "(\w+)" is at (.*)', card["body"]))
        files = [file for file in Path(card["workspace_path"]).rglob("*") if file.is_file()]
        given.extend([card["body"], *(file.read_text() for file in files)])
        return [
            ("write_file", {"path": f"{folders['candidate']}/ADAPTER.md", "content": "apples\n"}),
            ("kanban_complete", {"summary": "Named apples.", "metadata": {"files": ["ADAPTER.md"]}}),
        ]

    with closing(RealHermes(tmp_path)) as hermes:
        hermes.wait_until_serving()
        hermes.model.scripts = defaultdict(lambda: edit)
        config = {
            "profile": "herdev",
            "backend": "kanban-cli",
            "live_ack": True,
            "hermes_bin": str(hermes.program),
            "env": hermes.env,
        }
        study.configure({"role": "editor"}, candidates=1)
        editor = {"adapter": "hermes-live", "mode": "live", "config": config | {"poll_interval_ms": 2000}}
        run = study.start({"editor": editor})
        until(lambda: any(card.external_id for card in run.cards(role="editor")), 200)
        hermes.tick("default")
        run.wait(250)

    result = run.output("refine")
    assert (result["finalist"], result["candidates"][1]["note"]) == ("r1-1", "Named apples.")
    assert "raw trace of search-question-3" in str(given) and "heldout" not in str(given)
