"""Exit codes, and the errors that reach the user as a cause and a fix instead of a traceback."""

from enum import IntEnum


class ExitCode(IntEnum):
    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 75


class RunError(Exception):
    """A failure whose cause is known."""

    exit_code = ExitCode.FAILED

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.fix}"


class InputError(RunError):
    """Bad settings, data or host: a retry can't help."""

    exit_code = ExitCode.BAD_INPUT


class Interrupted(RunError):
    """Stopped on request; the same command resumes."""

    exit_code = ExitCode.INTERRUPTED


ERROR_BY_EXIT_CODE = {error.exit_code: error for error in (RunError, InputError, Interrupted)}
