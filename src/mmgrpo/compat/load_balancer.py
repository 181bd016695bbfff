"""No load balancer for verl's own agents.

Fault: verl 0.9.1 always starts one, as a Ray actor that imports the whole stack, and Agent Lightning never calls it.
Needless: once verl starts it only with its agent workers.
"""

from typing import Any


def repair(llm_server: Any) -> None:
    async def start_none(manager: Any) -> None:
        manager.global_load_balancer = None

    llm_server.LLMServerManager._init_global_load_balancer = start_none
