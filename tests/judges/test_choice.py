import pytest

from workers.judges.checks import task_problems
from workers.judges.choice import judge_by_choice

CITIES = {"choices": ["Lyon", "Paris", "Nice", "Paris and Lyon"], "answer": 1}


def chosen(reply, task=CITIES, **settings):
    return "".join(judge_by_choice(settings, task, reply).extra["chosen"])


@pytest.mark.parametrize(
    "reply",
    [
        *(
            "B",
            "b",
            " (B) ",
            "B.",
            "b)",
            "**B**",
            "[B]",
            "Option B",
            "Paris",
            "paris.",
            "B. Paris",
            "B (Paris)",
        ),
        *("Answer: B", "ANSWER: b", "**Answer:** B) Paris", "Answer:\n\nB", "### Answer\nB", "#### B"),
        *(r"$\boxed{B}$", r"\boxed{\text{(B)}}", "<answer>B</answer>", '{"why": "Not A.", "answer": "B"}'),
        "The correct answer is **B. Paris**.",
        "The answer is B because A and C are smaller.",
        "The answer is Paris, which lies on the Seine.",
        "The answer is B, not A.",
        "A good guess is hard. I'd go with B, I think.",
        "I choose option B",
        "B is correct. A is not correct.",
        "The capital is Paris.",
        "It's (B).",
        "The answer is 'B'.",
        "**B. Paris** is the capital.",
        "B. Paris\n\nA city like Lyon is smaller.\nC is a city by the sea.",
        "A. Lyon: too small.\nB. Paris: yes.\nC. Nice: no.\n\nAnswer: B",
        "A. Lyon: too small.\nC. Nice: no.\n\nB",
        "If the answer is A, Lyon would be larger. So the answer is B.",
        "The answer is A. Wait, that is the second city. The answer is B.",
        "One may think the answer is A.\nFinal answer: B",
        "<think>The answer is A.</think>B",
        "#### A. Lyon\nToo small.\n#### C. Nice\nBy the sea.\n\nAnswer: B",
        "Answer: B\n\nIf the question were about silk, the answer would be A.",
        "If we go by size, the answer would be B.",
        "The answer is B. A tempting answer is C.",
        "It is larger than Lyon hence the answer is B",
        "Let me think.\nTherefore, B.",
        "Let me think.\nIt lies on the Seine, which corresponds to option B.",
        "Answer: [[B]]",
        "A) Lyon: this is incorrect.\nB) Paris: this is correct.\nC) Nice: wrong, it is smaller.",
        "A. Lyon\nIncorrect.\nB. Paris\nCorrect.",
        "B. Paris. No other city is larger.",
        "Answer: B. This is incorrect, and the question asks for that.",
    ],
)
def test_a_choice_is_read_as_models_write_it(reply):
    assert chosen(reply) == "B"
    assert judge_by_choice({}, CITIES, reply).score == 1


@pytest.mark.parametrize(
    "reply",
    [
        *("", "E", "1", "2", "A or B", "B or A", "B, C", "B/C", "B and C", "BC", "B\nC", "B?", "B. Nice"),
        *("Answer: B or C", "Answer: (B) (C)", "Answer: B, C", "Answer: B C", '{"answer": ["B", "C"]}'),
        "The answer is B (Paris) or C (Nice).",
        "The answer is B, but it could also be C.",
        "The answer is B. Or maybe C.",
        "The answer is A. The answer is B.",
        "Answer: B\nActually, the answer is C.",
        "Answer: B\nWait, no. It is C.",
        "Either A or B is correct.",
        "The answer is not B.",
        "I don't think the answer is B.",
        "The incorrect answer is B.",
        "B is wrong.",
        *("B) Paris: this is incorrect.", "B: incorrect", "B. Paris - wrong", "B) Paris: no.", "B ❌"),
        "B) Paris\nThis is not the answer.\nThe city that is meant lies by the sea.",
        "A) Lyon: this is incorrect.\nB) Paris: a city on the",
        "B) Paris: correct.\nC) Nice: correct.",
        "B. Paris is not the capital.",
        "It is not Paris.",
        "Paris or Nice",
        "It is Nice or Paris.",
        "Anything but Paris.",
        *(
            "Paris is unlikely.",
            "I can rule out B.",
            "Answer: B | C",
            "Hm.\nSo, B or C.",
            "Hm.\nSo, B is out.",
        ),
        "One might think the answer is B, but it is C.",
        "A. Lyon\nB. Paris\nC. Nice",
        "Paris and Lyon",
        "<think>The answer is B",
    ],
)
def test_an_ambiguous_or_other_reply_is_never_right(reply):
    assert judge_by_choice({}, CITIES, reply).score == 0


@pytest.mark.parametrize(
    ("reply", "letters"),
    [
        ("B) Paris: this is incorrect.", "B"),
        ("A) Lyon: correct.\nB) Paris: incorrect.\nC) Nice: correct.", "B"),
        ("A) Lyon: incorrect.\nB) Paris: correct.\nC) Nice: incorrect.", "B"),
        ("B) Paris: correct.", "B"),
        ("B) Paris: this is not the correct answer.", ""),
        ("A) Lyon: correct.\nB) Paris: incorrect.", "AB"),
        ("A) Lyon: incorrect.\nB) Paris: incorrect.", ""),
        ("A) Lyon: correct.\nB) Paris: a city on the", "A"),
    ],
)
@pytest.mark.parametrize(
    "question",
    [
        "Which of these is **incorrect**?",
        "Which is NOT true of France?",
        "All are correct, except:",
        "Pick the false statement.",
    ],
)
def test_an_option_is_chosen_by_being_called_wrong_if_the_question_asks_for_that(question, reply, letters):
    assert chosen(reply, CITIES | {"question": question}) == letters


@pytest.mark.parametrize(
    "question",
    [
        "Ann's guess was wrong. Which is the capital?",
        "What is the false positive rate?",
        "What is wrong with this code?",
        "Which statement about the false vocal cords is correct?",
        "Which test is a false friend?",
    ],
)
def test_a_question_that_only_mentions_something_wrong_does_not_ask_for_it(question):
    assert chosen("B) Paris: this is incorrect.", CITIES | {"question": question}) == ""


@pytest.mark.parametrize(
    ("options", "reply", "letters"),
    [
        (["cat", "dog"], "A dog", "B"),
        (["cat", "dog"], "The answer is a mystery.", ""),
        (["Yes", "No"], "The answer is no longer known.", ""),
        (["Yes", "No"], "No, it is not.", "B"),
        (["Yes", "No"], "No, that is not correct.", "B"),
        (["True", "False"], "False. This is incorrect because water boils at 100 C.", "B"),
        (["True", "False"], "B\nThat's wrong: it boils at 100 C.", "B"),
        (["True", "False"], "True. This is incorrect.", ""),
        (["True", "False"], "A) True: correct.\nB) False: incorrect.", "A"),
        (["True", "False"], "A) True: incorrect.\nB) False: incorrect.", ""),
        (["Yes, always", "No, never"], "B. No", "B"),
        (["It doubles", "No change"], "B) No change: incorrect.", ""),
        (["Rome", "Paris", "Oslo"], "A) Rome ❌\nB) Paris ✅\nC) Oslo ❌", "B"),
        (["Rome", "Paris", "Oslo"], "B) Paris ❌", ""),
        (["Rome", "Paris", "Oslo"], "The answer is Paris ❌\nRome ✅", "A"),
        (["Yes", "No - never"], "B) No - never: this is incorrect.", "B"),
        (["Valid", "Not valid"], "B) Not valid: this is incorrect.", "B"),
        (["Wrong, Wrong", "Not wrong, Wrong"], "B. Not wrong, Wrong", "B"),
        (["2", "2.5", "-2"], "The answer is 2.5.", "B"),
        (["2", "2.5", "-2"], "Answer: -2", "C"),
        (["2", "2.5", "-2"], "Answer: C. -2", "C"),
        (["2", "2.5", "-2"], "A - 2", "A"),
        (["5", ".5"], "B) .5", "B"),
        (["aa", "Aa", "AA"], "Aa", "B"),
        (["2", "3"], "Answer: 2,000", ""),
        (["x", "y", "A and B"], "C. A and B", "C"),
        (["O", "A", "B"], "B", "B"),
        (list("qrstuvwxyz"), "I think so.\nAnswer: J", "J"),
        (list("qrstuvwxyz"), "I cannot say", ""),
    ],
)
def test_letters_are_told_from_words_and_numbers(options, reply, letters):
    assert chosen(reply, {"choices": options, "answer": 0}) == letters


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ({"choices": ["1", "2", "3", "4"], "answer": 1}, {}),
        ({"choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "B"}, {}),
        ({"choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "answerKey": "2"}, {}),
        (
            {
                "question": {"choices": [{"text": "x", "label": "A"}, {"text": "y", "label": "B"}]},
                "answerKey": "B",
            },
            {},
        ),
        ({"endings": ["runs.", "sits."], "label": "1"}, {}),
        ({"options": {"A": "x", "B": "y"}, "answer": "y"}, {}),
        ({"A": "x", "B": "y", "C": "", "Answer": "b"}, {}),
        ({"choices": '["x", "y"]', "answer": "1"}, {}),
        ({"question": "A) x B) y", "target": "(B)"}, {}),
        ({"one": "x", "two": "y", "answer": "2"}, {"choices": ["one", "two"], "reference_is": "number"}),
    ],
)
def test_options_and_references_are_read_as_data_sets_give_them(task, settings):
    assert [judge_by_choice(settings, task, letter).score for letter in "AB"] == [0, 1]


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([{"choices": ["1", "2", "3"], "answer": "1"}], "may name B as its index or A as its text"),
        ([{"choices": [1, 2, 3], "answer": 1}], "Say which with `reference_is`"),
        ([{"choices": ["x", "y"], "answer": 2}], "reference_is: number"),
        ([{"endings": ["x", "y"], "label": ""}], "is not the letter or index or text"),
        ([{"choices": ["x", "y"], "answer": ["A", "B"]}], "is not the letter"),
        ([{"alternatives": ["x", "y"], "answer": 1}], "Name their field with `choices`"),
        ([{"choices": "x, y", "answer": "A"}], "a list of 2 to 26 options"),
        ([{"choices": ["1", "2"], "answer": 1}, {"choices": ["7", "8"], "answer": 8}], "reads as an index"),
    ],
)
def test_a_reference_that_is_unclear_is_refused_beforehand(tasks, cause):
    [problem] = task_problems({"judge": "choice"}, [task | {"id": 1} for task in tasks])
    assert cause in problem
