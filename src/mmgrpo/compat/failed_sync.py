"""A vLLM worker that fails to load new weights ends, so that the run notices at once.

Fault: verl 0.9.1 sends all the weights before it asks for the worker's result. If the worker raises meanwhile, the
actor waits forever for it to take the next weights, and the run sits idle until a deadline passes.
Needless: once verl watches the worker while it sends; no release is known to.
"""

import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType

from wrapt import wrap_function_wrapper

from mmgrpo.compat.wrapping import Args, Kwargs


def repair(utils: ModuleType) -> None:
    """Makes the worker log the error and exit. Its weights are half replaced by then, so it is of no more use."""

    def update_or_exit(update: Callable[..., object], _worker: object, args: Args, kwargs: Kwargs) -> object:
        try:
            return update(*args, **kwargs)
        except Exception:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    wrap_function_wrapper(utils, "vLLMColocateWorkerExtension.update_weights_from_ipc", update_or_exit)
