"""A KubeRay RayJob. KubeRay starts Ray on all nodes, and the run attaches to it from the head."""

import shlex

from mmgrpo.cloud import pod
from mmgrpo.cloud.job import COMMAND, CloudJob, Platform
from mmgrpo.cloud.spec_yaml import as_yaml
from mmgrpo.settings.pins import pins
from mmgrpo.settings.placement import ATTACH


def render(job: CloudJob) -> str:
    # A pod's SIGTERM reaches Ray, not the run.
    save_first = {"preStop": {"exec": {"command": [COMMAND[0], "stop", f"--wait={job.grace_seconds}"]}}}
    node = {
        "rayStartParams": {name.replace("_", "-"): str(amount) for name, amount in job.ray_resources.items()},
        "template": pod.pod_template(job, {ATTACH: "1", "RAY_USAGE_STATS_ENABLED": "0"}, lifecycle=save_first),
    }
    count = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), job.nodes - 1)
    cluster = {
        "rayVersion": pins()["stack"]["ray"],
        "authOptions": {"mode": "token"},
        "headGroupSpec": node,
        **({"workerGroupSpecs": [{"groupName": "workers", **count, **node}]} if job.nodes > 1 else {}),
    }
    spec = {
        "entrypoint": shlex.join(COMMAND),
        "backoffLimit": job.retries,
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": cluster,
    }
    return as_yaml({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": pod.metadata(job), "spec": spec})


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    return pod.create(job, spec, "rayjob", f"job/{job.name}")


def notes(job: CloudJob) -> list[str]:
    blind = f"KubeRay sees no exit codes: bad input and preemptions count among its {job.retries} retries too."
    return [blind] if job.retries else []


PLATFORM = Platform("rayjob", pod.OPTIONS, "refuse", render, hand_over, notes)
