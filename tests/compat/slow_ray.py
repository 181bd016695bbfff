"""Starts a real Ray whose Python agents take long to start: python -m ... stock|repaired SCRATCH."""

import os
import sys
from pathlib import Path

import ray

from mmgrpo.compat import ray_api_server, ray_slow_start

# Over the raylet's 15 s for the agents' ports, and over its 30 s for an answer from one.
DELAY = "import sys, time\nif any('agent' in word for word in sys.orig_argv[:3]):\n    time.sleep(35)\n"

if __name__ == "__main__":
    way, scratch = sys.argv[1:]
    Path(scratch, "sitecustomize.py").write_text(DELAY)
    os.environ["PYTHONPATH"] = scratch
    ray_api_server.repair()
    if way == "repaired":
        ray_slow_start.repair()
    place = {"_node_ip_address": "127.0.0.1", "_temp_dir": scratch}
    ray.init("local", num_cpus=1, include_dashboard=False, runtime_env={"env_vars": {"GREETING": "hello"}}, **place)
    print(ray.get(ray.remote(lambda: os.environ["GREETING"]).remote()))
