"""A mixture whose rows are half text trains on two ranks, and so does text alone."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.data.layouts import write_table
from tests.stack import rank_images
from tests.stack.runs import GAP_LIMIT, RUN_SECONDS, loading, train
from tests.storage.minio import free_port

pytestmark = [pytest.mark.stack, pytest.mark.timeout(2 * RUN_SECONDS)]
# It differs from reply to reply, so that a model that can't add still has something to learn from.
REWARD = "import zlib\ndef variety(reply, row):\n    return zlib.crc32(reply.encode()) % 100 / 100\n"
# A rank gets no image in about every other step, depending on how many replies of each group are equal.
STEPS = 8


@pytest.fixture
def sums(tmp_path):
    (tmp_path / "own.py").write_text(REWARD)
    return write_table(tmp_path / "sums.csv", [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(40)])


def gaps(observed):
    return [observed.steps[step]["logprob_gap"] for step in range(1, STEPS + 1)]


@pytest.mark.drill
@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["--model=tiny"], id="shortcuts"),
        pytest.param(["--model=tiny-smolvlm", "--no-shortcuts", "trainer.balance_batch=false"], id="verl"),
    ],
)
def test_two_ranks_train_while_one_has_no_image(tmp_path, sums, options):
    data = [
        {"path": "circles", "train_size": 36, "reward": f"count + 0.1*{tmp_path}/own.py:variety"},
        {"path": str(sums), "reward": f"numeric + 0.1*{tmp_path}/own.py:variety"},
    ]
    arguments = [f"--data={json.dumps(data)}", "--nodes=2", f"--steps={STEPS}", "--batch-size=2", "--val-size=4"]
    arguments += ["--max-prompt-tokens=96", "--max-reply-tokens=4", "--temperature=1.5", *options]
    variables = loading(rank_images) | {rank_images.NOTES_VARIABLE: str(tmp_path)}
    variables |= {"MMGRPO_LEADER_ADDRESS": "127.0.0.1", "MMGRPO_LEADER_PORT": str(free_port())}

    def node(rank):
        log = tmp_path / f"node-{rank}.out"
        return train(tmp_path / "run", *arguments, log=log, MMGRPO_NODE_RANK=str(rank), **variables)

    with ThreadPoolExecutor() as pool:
        leader, worker = pool.map(node, (0, 1))
    assert (leader.exit_code, worker.exit_code) == (0, 0), leader.output + worker.output
    image_tokens = rank_images.image_tokens_by_update(tmp_path)
    print(f"Image tokens of each rank, by update: {image_tokens}; gaps: {gaps(leader)}")
    assert any(min(ranks) == 0 < max(ranks) for ranks in image_tokens)
    assert max(gaps(leader)) < GAP_LIMIT

    for step in range(1, STEPS + 1):
        replies = map(json.loads, (leader.folder.samples / f"train-{step:06}.jsonl").read_text().splitlines())
        assert Counter((reply["source"], len(reply["images"])) for reply in replies) == {
            ("circles", 1): 8,
            ("sums", 0): 8,
        }
    last = leader.steps[STEPS]
    assert last["val_score"] == pytest.approx((last["val_score/circles"] + last["val_score/sums"]) / 2)
    assert last["reward"] == pytest.approx((last["source_reward/circles"] + last["source_reward/sums"]) / 2)
    page = leader.folder.report.read_text()
    assert all(text in page for text in ("circles</th>", "sums</th>", "Validation by source"))
    for term in ("count", "numeric", "variety"):
        assert f'<td class="text">{term}</td>' in page
        assert f"Term: {term}" in page
    assert last["source_reward/sums"] + last["source_reward/circles"] == pytest.approx(
        last["reward/count"] + last["reward/numeric"] + 2 * 0.1 * last["reward/variety"]
    )
    assert "| sums | 50% |" in (leader.folder.model / "README.md").read_text()


@pytest.mark.drill
def test_text_alone_trains_a_model_that_needs_four_positions_for_each_token(tmp_path, sums, untrained_models):
    arguments = [f"--model={untrained_models['Qwen2.5-VL']}", f"--data={sums}", f"--reward={tmp_path}/own.py:variety"]
    observed = train(tmp_path / "run", *arguments, f"--steps={STEPS}", "--batch-size=2", "--max-reply-tokens=4")
    assert observed.exit_code == 0, observed.output
    print(f"Gaps: {gaps(observed)}")
    # An untrained model gives each of its 384 tokens about the same chance, and only vLLM bans the two placeholders.
    assert gaps(observed) == pytest.approx([2 / 384] * STEPS, abs=0.001)
    assert "multimodal-patch" not in (observed.folder.logs / "trainer.log").read_text()
