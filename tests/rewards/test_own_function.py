import psutil
import pytest

from mmgrpo.errors import InputError
from mmgrpo.rewards.reward import score_all
from tests.support import MMGRPO, run

ROW = {"row_id": "rows.csv:7", "answers": ["3"], "worth": 0.25}


@pytest.fixture
def reward(tmp_path):
    def reward(source):
        (tmp_path / "math.py").write_text(f"import asyncio, os, re\n{source}\n")
        return f"{tmp_path}/math.py:score"

    before = psutil.Process().children()
    yield reward
    assert psutil.Process().children() == before


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_it_sees_the_reply_and_the_row_may_print_and_is_summed(reward, tmp_path, kind):
    (tmp_path / "neighbour.py").write_text("N = 2")
    spec = reward(f"from neighbour import N\n{kind} score(r, row): print('[1, 9]'); return len(r) * row['worth'] * N")
    assert score_all(f"count + 0.5*{spec}", 30, [("3", ROW), ("four", ROW)]) == [1.25, 1]


def test_async_calls_overlap(reward):
    spec = reward("everyone = asyncio.Barrier(20)\nasync def score(r, row): return await everyone.wait() >= 0")
    assert score_all(spec, 30, [("", ROW)] * 20) == [1] * 20


def test_one_failure_is_tried_again(reward):
    spec = reward("def score(r, row):\n if os.path.exists(__file__): os.remove(__file__); raise OSError\n return 2")
    assert score_all(spec, 30, [("", ROW)]) == [2]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return row['gone']", r"KeyError: 'gone' \(line 2\)"),
        ("return float('nan')", "nan, not a finite number"),
        ("pass", "None, not a finite number"),
        ("raise SystemExit", "SystemExit"),
        ("os._exit(3)", "ended with code 3"),
        ("re.match('(a+)+b', 'a' * 99)", "no result in 1 s"),
    ],
)
def test_a_failure_is_an_error_with_the_rows_id(reward, body, cause):
    with pytest.raises(InputError, match=rf"row rows\.csv:7 .*{cause}"):
        score_all(reward(f"def score(reply, row): {body}"), 1, [("3", ROW)])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def other(a, b): 0", "no function score; it has other"),
        ("def score(a): 0", "two arguments"),
        ("def", "Syntax"),
    ],
)
def test_a_function_that_cannot_be_loaded_says_why(reward, source, cause):
    with pytest.raises(InputError, match=f"can't be loaded: .*{cause}"):
        score_all(reward(source), 30, [])


def test_score_prints_a_number_alone():
    result = run(MMGRPO, "score", "--reward=0.5*math + anls", "--reply=\\boxed{2/4}", "--answer=7", "--answer=0.5")
    assert (result.returncode, result.stdout) == (0, "0.5\n")
