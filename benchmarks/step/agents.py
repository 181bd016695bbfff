"""The agents of the stock controller. Each is a process of its own, so what it imports is part of its cost."""

import base64
import json
import os
import urllib.request
from pathlib import Path
from typing import Any

from benchmarks.step import loads


class Light:
    def run(self) -> None:
        row = json.loads(os.environ["ROW"])
        url = f"data:image/png;base64,{base64.b64encode(Path(row['images'][0]).read_bytes()).decode()}"
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": row["question"]}]
        reply = self.ask({"model": "any", "messages": [{"role": "user", "content": parts}], **row["options"]})
        reward = getattr(loads, row["reward"])(reply or "", row)
        _post(os.environ["AGL_EVENT_URL"], {"event_type": "reward", "data": {"value": reward}})

    def ask(self, request: dict[str, Any]) -> Any:
        return _post(f"{os.environ['AGL_OPENAI_BASE_URL']}/chat/completions", request)["choices"][0]["message"][
            "content"
        ]


class WithSdk(Light):
    def ask(self, request: dict[str, Any]) -> Any:
        import openai

        client = openai.OpenAI(base_url=os.environ["AGL_OPENAI_BASE_URL"], api_key=os.environ["AGL_KEY"])
        return client.chat.completions.create(**request).choices[0].message.content


def _post(url: str, body: object) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['AGL_KEY']}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)
