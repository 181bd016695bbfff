"""Runs one reward function apart from the run: python -m ... NAME [FILE].

A thread can't be stopped, and this process can. It reads [number, reply, row] lines, and writes [number, reward] or
[number, cause] lines; its first line is [0, whether calls may overlap], or [0, cause].
"""

import asyncio
import ctypes
import importlib.util
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from mmgrpo.rewards.registry import SCORERS, checked_reward

PR_SET_PDEATHSIG = 1
Function = Callable[[str, dict[str, Any]], Any]


def load_function(name: str, file: str | None = None) -> Function:
    if file is None:
        return lambda reply, row: SCORERS[name](reply, row["answers"])
    # Last, so that its neighbours can be imported, and yet a file named math.py shadows nothing.
    sys.path.append(str(Path(file).parent))
    spec = importlib.util.spec_from_file_location("user_reward", file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Function | None = getattr(module, name, None)
    if not callable(function):
        own = [n for n, f in inspect.getmembers(module, inspect.isfunction) if f.__module__ == module.__name__]
        raise LookupError(f"it has no function {name}; it has {', '.join(own) or 'none'}")
    try:
        inspect.signature(function).bind("reply", {})
    except TypeError:
        raise TypeError(f"{name}{inspect.signature(function)} should take two arguments: reply and row") from None
    return function


async def serve(function: Function, requests: TextIO, send: Callable[[int, object], None]) -> None:
    async def answer(number: int, reply: str, row: dict[str, Any]) -> None:
        try:
            value = function(reply, row)
            send(number, checked_reward(await value if inspect.isawaitable(value) else value))
        except (Exception, SystemExit) as error:
            send(number, _cause(error))

    async with asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(requests.readline):
            tasks.create_task(answer(*json.loads(line)))


def _cause(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if [frame.filename] == sys.argv[2:]]
    return f"{type(error).__name__}: {str(error)[:500]}" + (f" (line {frames[-1].lineno})" if frames else "")


def main() -> None:
    if sys.platform == "linux":  # a function that hangs must not outlive a caller that was killed
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    # The function's own print() and input() stay off our two pipes.
    requests, results = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(number: int, result: object) -> None:
        print(json.dumps([number, result]), file=results, flush=True)

    try:
        function = load_function(*sys.argv[1:])
    except (Exception, SystemExit) as error:
        send(0, _cause(error))
        return
    send(0, inspect.iscoroutinefunction(function))
    asyncio.run(serve(function, requests, send))


if __name__ == "__main__":
    main()
