"""The trainer's reports to the supervisor, and the supervisor's one request to the trainer."""

import json
from pathlib import Path
from typing import Any, Literal

Kind = Literal["phase", "rollouts", "note", "step", "alarm", "error"]


class Channel:
    """Two files in the scratch folder, so that neither side ever blocks on the other."""

    def __init__(self, scratch: Path) -> None:
        self._events = scratch / "events.jsonl"
        self._stop = scratch / "stop"
        self._events.touch()
        self._read_bytes = 0

    def send(self, kind: Kind, content: Any) -> None:
        with self._events.open("a", encoding="utf-8") as events:
            events.write(json.dumps([kind, content]) + "\n")

    def receive(self) -> list[tuple[Kind, Any]]:
        with self._events.open("rb") as events:
            events.seek(self._read_bytes)
            lines = [line for line in events if line.endswith(b"\n")]
        self._read_bytes += sum(map(len, lines))
        return [(kind, content) for kind, content in map(json.loads, lines)]

    def request_stop(self) -> None:
        self._stop.touch()

    def stop_requested(self) -> bool:
        return self._stop.exists()
