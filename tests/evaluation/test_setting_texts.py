from workers.evaluation.display_names import setting_texts


def test_models_go_by_name_unless_that_would_hide_how_they_differ():
    cold, warm = {"model": "a", "temperature": 0}, {"model": "a", "temperature": 1}
    assert setting_texts([cold, cold, {"backend": "lab", "model": "b"}, "c"]) == ["a", "a", "lab/b", "c"]
    assert setting_texts([cold, warm]) == ["model=a, temperature=0", "model=a, temperature=1"]
