"""history.jsonl: a run's starts, restarts, alarms and stops."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

Event = Literal["start", "restart", "alarm", "stop"]
Entry = dict[str, Any]
LAST_DATE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class History:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, event: Event, step: int, **details: Any) -> None:
        line = json.dumps({"time": round(time.time(), 1), "event": event, "step": step, **details})
        # A full disk must not hide the event itself.
        with suppress(OSError), self.path.open("ab+") as file:
            file.seek(max(0, file.tell() - 1))
            file.write((b"" if file.read() in (b"", b"\n") else b"\n") + line.encode() + b"\n")

    def read(self) -> list[Entry]:
        entries = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError, TypeError, KeyError):  # cut short by a kill or a full disk, or edited
                entry = json.loads(line)
                if entry["event"] and isinstance(entry["step"], int) and 0 <= entry["time"] < LAST_DATE:
                    entries.append(entry)
        return entries

    def since_last_start(self) -> list[Entry]:
        entries = self.read()
        return entries[max((index for index, entry in enumerate(entries) if entry["event"] == "start"), default=0) :]
