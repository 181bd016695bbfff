"""Finding the part of a reply that is its answer."""

import re

ANSWER_TAG = re.compile(r"<answer>((?:(?!<answer>).)*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
BOXED = re.compile(r"\\boxed\s*\{")
BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")


def answer_text(reply: str) -> str:
    """What follows the thinking; within that, the last <answer> and the last \\boxed{}, where present."""
    text = reply.rpartition("</think>")[2]
    if "<think>" in text:
        return ""  # cut off while thinking
    # A prompt that ends in <answer> leaves only the closing tag to the reply.
    text = marked[-1] if (marked := ANSWER_TAG.findall(text)) else text.partition("</answer>")[0]
    boxed = _last_box(text)
    return (text if boxed is None else boxed).strip()


def plain_answer(reply: str) -> str:
    """The answer without the LaTeX that models put around words."""
    return LATEX_TEXT.sub(r"\1", answer_text(reply)).replace("\\%", "%").replace("\\$", "$")


def _last_box(text: str) -> str | None:
    starts = {box.end() for box in BOXED.finditer(text)}
    opened: list[int] = []
    last = None
    for brace in BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.end())
        elif brace[0] == "}" and opened and (start := opened.pop()) in starts and (not last or start > last.start):
            last = slice(start, brace.start())
    return text[last] if last else None
