"""What `numeric` takes for an answer's number, and for a reference's."""

from fractions import Fraction

import pytest

from workers.judges.matching import judge_by_reference
from workers.judges.numbers import answer_number, reference_number


@pytest.mark.parametrize(
    ("answer", "number"),
    [
        ("The share is 3/4.", "3/4"),
        ("It takes 1 1/2 hours", "3/2"),
        ("It takes 1½ hours", "3/2"),
        (r"So $-\dfrac{1}{8}$", "-1/8"),
        (r"\boxed{2\frac{1}{4}}", "9/4"),
        (r"\boxed{\frac12}", "1/2"),
        ("The balance is -$40", "-40"),
        (r"The balance is **-\$40**.", "-40"),
        ("It is $-40$, or USD-40", "-40"),
        ("It costs $30-$40", "40"),
        ("答案是-3。", "-3"),
        ("It is negative 7", "-7"),
        (r"\boxed{4{,}250}", "4250"),
        (r"$4,\!250$ or 4\,250", "4250"),
        ("1\u202f234\u202f567", "1234567"),
        ("Rs 1,20,000", "120000"),
        ("About 1.8 billion", "1800000000"),
        (r"3 \times 10^{-2}", "3/100"),
        ("2^10", "1024"),
        ("It is 25 m^2 of CO2", "25"),
        (r"\boxed{25\ \text{cm}^2}", "25"),
        (r"\boxed{90^\circ}", "90"),
        (r"\boxed{\textbf{12} \text{ Apples}}", "12"),
        (r"First \boxed{6}, no: \boxed{x = 7}. That took 2 tries.", "7"),
        ("#### 1,000\nI checked it 2 times.", "1000"),
        ("#### 1. Add\n#### Step 2\n#### 3 Final steps\nSo 42.", "42"),
        ("**Answer:** 18 eggs (9 a day for 2 days)", "18"),
        ("The final answer is $18$.\nIt took 3 steps.", "18"),
        ("The final answer is $18$. I am 100% sure.", "18"),
        ("So x = - 5", "-5"),
        ("\\boxed{- \\frac{1}{2}}", "-0.5"),
        ("#### 2. Add the 3 eggs, which gives 9", "9"),
        ("Answer: 6 * 7 = 42", "42"),
        (r"\boxed{\sqrt{2}}", None),
        (r"It is 2\pi", None),
        (r"It is 3\sqrt{2}", None),
        (r"3 or 4: \boxed{\text{none}}", None),
        (r"\boxed{2x}", None),
        (r"\boxed{1, 2}", None),
        ("1/0", None),
        ("9" * 20_000, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_answer_is_the_marked_number_or_else_the_last(answer, number):
    found = answer_number(answer)
    assert (found and found.value) == (number and Fraction(number))


@pytest.mark.parametrize(
    ("reference", "number"),
    [
        ("Five crates of 200.\n#### 1,000", "1000"),
        ("2 + 2 = 4\nA: 4", "4"),
        (r"Halve 3 to get $\boxed{\frac{3}{2}}$.", "3/2"),
        ("$12", "12"),
        ("+12 km/h", "12"),
        ("12,50 €", None),
        ("1.234,5", None),
        ("0,125", None),
        ("(7)", None),
        ("7-", None),
        ("5k", None),
        ("3 or 4", None),
        ("3\n4", None),
        ("x^2 + 1", None),
        ("2031-03-09", None),
    ],
)
def test_a_references_number_is_never_guessed(reference, number):
    found = reference_number(reference)
    assert (found and found.value) == (number and Fraction(number))


@pytest.mark.parametrize(
    ("reference", "answer", "score"),
    [
        ("35%", "35 percent", 1),
        ("35%", "35", 1),
        ("35%", "0.35", 1),
        ("35%", "0.35%", 0),
        (0.35, r"35\%", 1),
        (35, "35%", 1),
        (35, "0.35", 0),
        (4, "3/4", 0),
        ("1/3", "0.33", 0),
        (4, "<think>\\boxed{3}</think>4", 1),
        (4, "<think>It is 4", 0),
    ],
)
def test_numbers_are_compared_by_value(reference, answer, score):
    assert judge_by_reference("numeric", {}, {"Answer": reference}, answer).score == score
