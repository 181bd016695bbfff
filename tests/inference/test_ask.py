"""What `mmgrpo ask` sends to a server. tests/stack has the same with a real vLLM."""

import json
import socket

import pytest
from PIL import Image

from mmgrpo.errors import InputError
from mmgrpo.inference.served_episode import in_template
from mmgrpo.run.folder import RunFolder
from mmgrpo.settings.schema import Settings
from tests.support import MMGRPO, local_server, plan_for, run

REPLY = {"choices": [{"message": {"content": " Boot."}, "finish_reason": "stop", "token_ids": [5, 6]}]}


@pytest.mark.parametrize(
    ("template", "question", "prompt"),
    [
        (None, "What is it?", "What is it?"),
        ("{question}\nUse one word.", "What is {it} \\1?", "What is {it} \\1?\nUse one word."),
        ("<image>Name this item.", "", "Name this item."),
        ("{question} Write x^{2} in \\boxed{}.", "Solve it.", "Solve it. Write x^{2} in \\boxed{}."),
    ],
)
def test_the_question_goes_into_the_runs_template(template, question, prompt):
    assert in_template(question, Settings(data="rows.csv", prompt_template=template)) == prompt


@pytest.mark.parametrize(
    ("settings", "question", "cause"),
    [
        ({"prompt_template": "{hint} {question}"}, "Why?", "needs the column hint"),
        ({"prompt_template": "Name this item."}, "Why?", "in the same words"),
        ({}, "", "needs a question"),
        ({"data": [{"path": "a.csv"}, {"path": "b.csv"}]}, "Why?", "mixture"),
    ],
)
def test_a_prompt_that_would_differ_from_training_is_refused(settings, question, cause):
    with pytest.raises(InputError, match=cause):
        in_template(question, Settings(**{"data": "rows.csv"} | settings))


@pytest.fixture
def ask(tmp_path, untrained_models):
    folder = RunFolder(tmp_path / "run")
    folder.path.mkdir()
    prompts = {"system_prompt": "Be brief.", "prompt_template": "{question} Use one word."}
    plan = plan_for(device="cpu", data="rows.csv", run_dir=folder.path, **prompts)
    folder.write_manifest(plan, "rows")
    folder.write_config(plan)
    folder.model.symlink_to(untrained_models["Qwen3-VL"])
    folder.write_status("finished", 2)
    Image.new("RGB", (90, 60), "red").save(tmp_path / "item.png")
    return lambda *flags: run(MMGRPO, "ask", folder.path, tmp_path / "item.png", "--question=What is it?", *flags)


@pytest.mark.parametrize(("flags", "text"), [((), "What is it? Use one word."), (("--no-template",), "What is it?")])
def test_the_command_sends_the_runs_prompt_and_prints_the_reply(ask, flags, text):
    requests = []

    def answer(path, body):
        if path.endswith("/models"):
            return 200, {"data": [{"id": "mmgrpo"}]}
        requests.append(json.loads(body))
        return 200, REPLY

    with local_server(answer) as url:
        result = ask(f"--url={url}/v1", *flags)
    assert (result.returncode, result.stdout) == (0, "Boot.\n")
    system, user = requests[0]["messages"]
    assert "Be brief." in str(system["content"])
    assert [part.get("text", part["type"]) for part in user["content"]] == ["image_url", text]


def test_without_a_server_it_says_how_to_start_one(ask):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        result = ask(f"--url=http://127.0.0.1:{not_listening.getsockname()[1]}/v1")
    assert result.returncode == 1
    assert "The connection to vLLM failed.\nFix: Start `mmgrpo serve`" in result.stdout
