"""The worker processes of one reward function, and the deadline on each call."""

import asyncio
import itertools
import json
import os
import sys
from contextlib import suppress
from typing import Any

from mmgrpo.settings.reward_spec import Term

MAX_WORKERS = 8
OVERLAPPING_CALLS = 64
# Its imports may be slow, as torch's are.
MIN_LOAD_SECONDS = 120


class CallFailed(Exception):
    """The function raised, or returned no finite number."""


class WorkerLost(Exception):
    """The function could not be loaded, hung, or took its process down."""


class Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {0: asyncio.Future()}
        self._reader = asyncio.create_task(self._read())

    async def result(self, number: int, timeout_seconds: float) -> Any:
        waiting = self._waiting[number]
        try:
            await asyncio.wait([waiting, self._reader], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._waiting[number]
        if not waiting.done():
            if self._reader.done():
                raise WorkerLost(f"its process ended with code {self._process.returncode}")
            raise WorkerLost(f"no result in {timeout_seconds:g} s (reward_timeout_seconds)")
        if isinstance(result := waiting.result(), str):
            raise (CallFailed if number else WorkerLost)(result)
        return result

    async def call(self, reply: str, row: dict[str, Any], timeout_seconds: float) -> float:
        assert self._process.stdin is not None
        number = next(self._numbers)
        self._waiting[number] = asyncio.Future()
        self._process.stdin.write(json.dumps([number, reply, row]).encode() + b"\n")
        return float(await self.result(number, timeout_seconds))

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def end(self) -> None:
        self.kill()
        # Not for ever: what the function started may hold the pipe open.
        await asyncio.wait([self._reader], timeout=1)

    async def _read(self) -> None:
        assert self._process.stdout is not None
        async for line in self._process.stdout:
            number, result = json.loads(line)
            if waiting := self._waiting.get(number):
                waiting.set_result(result)
        await self._process.wait()


class Pool:
    """A plain function gets a process to itself for each call in flight; an async one shares one process."""

    def __init__(self, term: Term, timeout_seconds: float) -> None:
        self._arguments = [term.name, *filter(None, [term.file])]
        self._timeout_seconds = timeout_seconds
        self._workers: list[Worker] = []
        self._free: asyncio.Queue[Worker] = asyncio.Queue()
        self._spare_workers = min(MAX_WORKERS, max(1, (os.cpu_count() or 1) // 2))

    async def call(self, reply: str, row: dict[str, Any]) -> float:
        if self._free.empty() and self._spare_workers:
            await self.grow()
        worker = await self._free.get()
        try:
            return await worker.call(reply, row, self._timeout_seconds)
        except WorkerLost:
            worker.kill()  # so that the calls behind this one fail at once
            raise
        finally:
            self._free.put_nowait(worker)

    async def grow(self) -> None:
        self._spare_workers -= 1
        command = [sys.executable, "-P", "-m", "mmgrpo.rewards.worker", *self._arguments]
        pipe = asyncio.subprocess.PIPE
        worker = Worker(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True))
        self._workers.append(worker)
        overlaps = await worker.result(0, max(MIN_LOAD_SECONDS, self._timeout_seconds))
        if overlaps:
            self._spare_workers = 0
        for _ in range(OVERLAPPING_CALLS if overlaps else 1):
            self._free.put_nowait(worker)

    async def end(self) -> None:
        await asyncio.gather(*(worker.end() for worker in self._workers))
