"""A vLLM worker that looks for work now and then, without being told.

Fault: in vLLM 0.20.2 to 0.24.0 an idle worker sleeps until a notice that can get lost, and its engine then hangs.
Needless: from a release with vllm#45224, which 0.26.0 still lacks.
"""

from typing import Any

from wrapt import wrap_function_wrapper

LONGEST_SLEEP_MS = 200


def repair(shm_broadcast: Any) -> None:
    def briefly(wrapped: Any, _condition: Any, args: Any, kwargs: Any) -> None:
        asked = args[0] if args else kwargs.get("timeout_ms")
        wrapped(LONGEST_SLEEP_MS if asked is None else min(asked, LONGEST_SLEEP_MS))

    wrap_function_wrapper(shm_broadcast, "SpinCondition.wait", briefly)
