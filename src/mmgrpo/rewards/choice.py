"""The `choice` reward, for options lettered A to J."""

import re
from collections.abc import Sequence

from mmgrpo.rewards.answer_text import plain_answer
from mmgrpo.rewards.words import exact_reward

ALONE = re.compile(r"\W*([A-Ja-j])\W*")
# Before a word, "A", "a" and "I" are English rather than options.
LETTER = r"(?:(?<![\w'])(?:[B-HJ]|[AI](?! (?!(?:or|and|is|because)\b)[a-z]))(?![\w'-])|(?<=\()[a-j](?=\)))"
DECLARED = re.compile(rf"(?i:answer|correct (?:option|choice))(?i: is)?\W*(?i:option|choice)?\W*({LETTER})")
HEDGE = re.compile(rf"[)*\s]*(?:or|and|,|/)[(*\s]*{LETTER}")
LABELLED = re.compile(r"[(*\s]*([A-J])[.):]\s")


def chosen_letter(text: str) -> str | None:
    """None for a text that names several options and settles on none."""
    if alone := ALONE.fullmatch(text):
        return alone[1].upper()
    if declared := list(DECLARED.finditer(text)):
        return None if HEDGE.match(text, declared[-1].end()) else declared[-1][1].upper()
    if (labelled := LABELLED.match(text)) and not re.search(r"\s\(?[A-J][.):]\s", text[labelled.end() - 1 :]):
        return labelled[1]
    letters = {letter.upper() for letter in re.findall(LETTER, text)}
    return letters.pop() if len(letters) == 1 else None


def choice_reward(reply: str, answers: Sequence[str]) -> float:
    """An answer that is an option's text rather than its letter counts as in `exact`."""
    right = {match[1].upper() for answer in answers if (match := ALONE.fullmatch(answer) or LABELLED.match(answer))}
    return 1.0 if chosen_letter(plain_answer(reply)) in right else exact_reward(reply, answers)
