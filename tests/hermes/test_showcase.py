from dispatch.files import data_folder
from tests.support.waiting import until

FINDINGS = [{"claim": "Refunds wait", "evidence": "a day", "source": "the handbook"}]


def test_the_showcase_goes_live_by_changing_only_its_map(rest, fake, board):
    showcase = data_folder("examples") / "showcase"
    ours = {"config": rest.config}
    maps = [
        showcase / "runtime-map.yaml",
        showcase / "live.yaml",
        {"roles": {"researcher": ours, "writer": ours}},
    ]
    run = board.submit(showcase / "workflow.yaml", maps)
    run.cancel("tune")
    for stage, summary in {
        "research": "One risk.",
        "draft": "Just launch.",
        "vet/try-2": "Launch, with a rollback.",
    }.items():
        (task_id,) = until(
            lambda stage=stage: [
                card.external_id for card in run.cards() if card.stage == stage and card.external_id
            ]
        )
        fake.complete(task_id, summary, findings=FINDINGS)
    run.wait(120)
    assert (run.card("vet").summary, "Just launch." in fake.cards[task_id]["task"]["body"]) == (
        "Launch, with a rollback.",
        True,
    )
