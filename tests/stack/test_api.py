"""The manual's script, as it is written there."""

import re
import sys

import nbformat
import pytest

from tests.stack.notebooks import execute
from tests.stack.runs import RUN_SECONDS
from tests.support import ROOT, run

pytestmark = [pytest.mark.stack, pytest.mark.timeout(RUN_SECONDS + 60)]
SCRIPT = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
CHECKS = """
import sys
assert [line["step"] for line in run.metrics] == [0, 1, 2]
assert run.status == "finished" and (run.model_dir / "model.safetensors").exists()
assert result.rows == 20 and abs(result.score.mean - run.metrics[-1]["val_score"]) <= 0.1
assert {"model.safetensors", "README.md"} <= {file.name for file in model.iterdir()}
assert "torch" not in sys.modules
print("All checks passed.")
"""
IN_A_THREAD = """
import sys
from concurrent.futures import ThreadPoolExecutor
ThreadPoolExecutor(1).submit(exec, sys.argv[1], {}).result()
"""


@pytest.mark.drill
def test_it_runs_in_a_jupyter_kernel(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in (SCRIPT, CHECKS)])
    of_script, of_checks = execute(notebook, tmp_path, RUN_SECONDS)
    assert "step 2/2" in of_script
    assert of_checks == "All checks passed.\n"


@pytest.mark.drill
@pytest.mark.parametrize("way", [[], [IN_A_THREAD]], ids=["script", "thread"])
def test_it_runs_as_a_script(tmp_path, way):
    result = run(sys.executable, "-c", *way, SCRIPT + CHECKS, cwd=tmp_path, timeout=RUN_SECONDS, check=True)
    assert result.stdout.endswith("All checks passed.\n")
