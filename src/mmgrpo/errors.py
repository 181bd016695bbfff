"""Exit codes, and the errors that reach the user as a cause and a fix instead of a traceback."""

from enum import IntEnum
from typing import Any


class ExitCode(IntEnum):
    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 75


class RunError(Exception):
    """A failure whose cause is known."""

    exit_code = ExitCode.FAILED

    def __init__(self, cause: str, fix: str, kind: str = "trainer-error") -> None:
        """`kind` is its id in a diagnosis."""
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix
        self.kind = kind

    def as_message(self) -> list[Any]:
        """For error_from, in another process."""
        return [self.exit_code, self.cause, self.fix, self.kind, isinstance(self, Breakdown)]

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.fix}"


class Breakdown(RunError):
    """A death, a stall or an unforeseen error, which a restart may get over."""


class InputError(RunError):
    """Bad settings, data or host: a retry can't help."""

    exit_code = ExitCode.BAD_INPUT

    def __init__(self, cause: str, fix: str, kind: str = "bad-input") -> None:
        super().__init__(cause, fix, kind)


class Interrupted(RunError):
    """Stopped on request; the same command resumes."""

    exit_code = ExitCode.INTERRUPTED


ERROR_BY_EXIT_CODE = {error.exit_code: error for error in (RunError, InputError, Interrupted)}


def error_from(message: list[Any]) -> RunError:
    exit_code, cause, fix, kind, is_breakdown = message
    return (Breakdown if is_breakdown else ERROR_BY_EXIT_CODE[exit_code])(cause, fix, kind)
