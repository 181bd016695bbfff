"""Finding the part of a reply that is its answer."""

import re

ANSWER_TAG = re.compile(r"<answer>((?:(?!<answer>).)*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")


def answer_text(reply: str) -> str:
    """What follows the thinking; within that, the last <answer> and the last \\boxed{}, where present."""
    text = reply.rpartition("</think>")[2]
    if "<think>" in text:
        return ""  # cut off while thinking
    for marker in (ANSWER_TAG, BOXED):
        if marked := marker.findall(text):
            text = marked[-1]
    return text.strip()
