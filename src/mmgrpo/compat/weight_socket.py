"""A weight socket that belongs to one run.

Fault: verl 0.9.1 names the socket in /tmp by Ray's job id, which is 01000000 in every fresh Ray. Two
runs on one host would send each other their weights.
Needless: once verl puts the socket in a folder of the run's own; no release is known to.
"""

import os
from typing import Any

from wrapt import wrap_function_wrapper

FOLDER_VARIABLE = "WEIGHT_SOCKET_DIR"


def _moved(address: str) -> str:
    return f"ipc://{os.environ[FOLDER_VARIABLE]}/{address.rpartition('/')[2]}"


def repair_sender(vllm_rollout: Any) -> None:
    def initialise(wrapped: Any, adapter: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        adapter.zmq_handle = _moved(adapter.zmq_handle)

    wrap_function_wrapper(vllm_rollout, "ServerAdapter.__init__", initialise)


def repair_receiver(utils: Any) -> None:
    stock_address = utils.vLLMColocateWorkerExtension._get_zmq_handle
    utils.vLLMColocateWorkerExtension._get_zmq_handle = lambda worker: _moved(stock_address(worker))
