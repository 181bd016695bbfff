"""The rewards that compare words: `exact`, `anls` and `vqa`."""

import re
import unicodedata
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from mmgrpo.rewards.answer_text import plain_answer
from mmgrpo.rewards.count import NUMBER_BY_WORD

ARTICLES = ("a", "an", "the")
QUOTES = "\"'`*_\u201c\u201d\u2018\u2019 "
STOPS = ".,;:!?\u3002"
ANLS_THRESHOLD = 0.5
AGREEING_PEOPLE = 3
# All but the marks inside a number, and the colon of a time.
VQA_PUNCTUATION = re.compile(r"(?!(?<=\d)[.:]\d)[^\w\s]")


def comparable(text: str) -> str:
    """Without case, a leading article, or the marks around it. Those inside stay: 3.5 is not 35."""
    folded = _folded(text)
    bare = folded.lstrip(QUOTES).rstrip(QUOTES + STOPS) or folded
    first, _, rest = bare.partition(" ")
    # In "a + b" it is no article.
    return rest if first in ARTICLES and rest[:1].isalnum() and not rest.startswith(("or ", "and ")) else bare


def exact_reward(reply: str, answers: Sequence[str]) -> float:
    said = comparable(plain_answer(reply))
    return float(bool(said) and said in map(comparable, answers))


def anls_reward(reply: str, answers: Sequence[str]) -> float:
    """DocVQA's measure: the best normalised Levenshtein similarity, or 0 where that is a half or less."""
    said = _folded(plain_answer(reply))
    best = max((Levenshtein.normalized_similarity(said, _folded(answer)) for answer in answers), default=0)
    return best if said and best > ANLS_THRESHOLD else 0.0


def vqa_reward(reply: str, answers: Sequence[str]) -> float:
    """VQA accuracy: full marks where three people agree, averaged over leaving each person out."""
    said = _vqa_words(plain_answer(reply))
    agrees = [bool(said) and said == _vqa_words(answer) for answer in answers]
    if len(agrees) <= AGREEING_PEOPLE:
        return float(any(agrees))  # too few to be votes
    return sum(min(AGREEING_PEOPLE, sum(agrees) - left_out) for left_out in agrees) / (AGREEING_PEOPLE * len(agrees))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _vqa_words(text: str) -> list[str]:
    joined = re.sub(r"['\u2019]|(?<=\d),(?=\d)", "", _folded(text))
    words = [str(NUMBER_BY_WORD.get("zero" if w == "none" else w, w)) for w in VQA_PUNCTUATION.sub(" ", joined).split()]
    return [word for word in words if word not in ARTICLES] or words
