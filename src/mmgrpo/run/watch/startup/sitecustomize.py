"""Makes every Python process of a run print its stacks on a signal. Unlike a debugger, that needs no privilege.

Python imports this by itself, since run.watch.stacks puts its folder on PYTHONPATH.
"""

import faulthandler
import importlib.machinery
import importlib.util
import os
import sys

if "STACKS_FILE" in os.environ:
    _file = os.open(os.environ["STACKS_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    faulthandler.register(int(os.environ["STACKS_SIGNAL"]), _file)

# The system's own, which this one hides.
_elsewhere = [folder for folder in sys.path if not __file__.startswith(f"{folder}/sitecustomize")]
if (_spec := importlib.machinery.PathFinder.find_spec("sitecustomize", _elsewhere)) and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
