import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmgrpo.rewards.count import count_reward
from mmgrpo.rewards.registry import checked_reward


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("4", 1),
        ("I count **4** circles, each one red.", 1),
        ("FOUR", 1),
        ("4.", 1),
        ("Top: 1. Bottom: 3. Total: 4", 1),
        ("maybe 2</think>4", 1),
        ("<answer>4</answer> in 2 rows", 1),
        ("\\boxed{\\text{4}} of 9", 1),
        ("14", 0),
        ("4.5", 0),
        ("-4", 0),
        ("twenty-four", 0),
        ("1 2 3 4 5", 0),
        ("<think>4", 0),
        ("4</think>", 0),
        ("", 0),
    ],
)
def test_replies(reply, expected):
    assert count_reward(reply, ["4"]) == expected


@given(st.text(max_size=60))
def test_no_reply_earns_two_different_counts(reply):
    assert sum(count_reward(reply, [str(count)]) for count in range(10)) <= 1


@given(st.integers(0, 10**9), st.text("abc .!\n", max_size=20))
def test_a_lone_number_is_found_in_any_words(count, words):
    assert count_reward(f"{words} {count:,} {words}", ["no", str(count)]) == 1


@pytest.mark.parametrize("value", [math.nan, math.inf, None, "1"])
def test_a_reward_must_be_a_finite_number(value):
    with pytest.raises(ValueError, match="not a finite number"):
        checked_reward(value)


def test_a_bool_becomes_a_float():
    assert repr(checked_reward(True)) == "1.0"
