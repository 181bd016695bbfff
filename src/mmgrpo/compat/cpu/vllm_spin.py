"""vLLM's processes sleep while they wait.

Fault: vLLM's engine and worker spin for a second after each message. On the CPU that takes a core from the actor.
Needless: once the time can be set; no release is known to allow it.
"""

from typing import Any

from wrapt import wrap_function_wrapper

SPIN_SECONDS = 0.002


def repair(shm_broadcast: Any) -> None:
    def briefly(wrapped: Any, condition: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        condition.busy_loop_s = min(condition.busy_loop_s, SPIN_SECONDS)

    wrap_function_wrapper(shm_broadcast, "SpinCondition.__init__", briefly)
