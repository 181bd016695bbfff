"""A Kubernetes Job. For several nodes it is indexed, and a headless service gives its pods names."""

from typing import Any

from mmgrpo.cloud import pod
from mmgrpo.cloud.job import COMMAND, CloudJob, Platform
from mmgrpo.cloud.spec_yaml import as_yaml
from mmgrpo.errors import ExitCode
from mmgrpo.settings.placement import LEADER


def render(job: CloudJob) -> str:
    leader = {LEADER: f"{job.name}-0.{job.name}"} if job.nodes > 1 else {}
    template = pod.pod_template(job, leader, command=list(COMMAND))
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        _on_exit_code("FailJob", ExitCode.BAD_INPUT),
        _on_exit_code("Ignore", ExitCode.INTERRUPTED),
    ]
    spec = {
        # All nodes fail together, and each counts.
        "backoffLimit": job.retries * job.nodes,
        # A pod that is still saving holds the run folder.
        "podReplacementPolicy": "Failed",
        "podFailurePolicy": {"rules": rules},
        "template": template,
    }
    if job.nodes == 1:
        return as_yaml(_object("batch/v1", "Job", job, spec))
    template["spec"]["subdomain"] = job.name
    indexed = {"completionMode": "Indexed", "completions": job.nodes, "parallelism": job.nodes}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": pod.labels(job)}
    its_own = {"podSelector": {"matchLabels": pod.labels(job)}}
    return as_yaml(
        _object("v1", "Service", job, service),
        _object("networking.k8s.io/v1", "NetworkPolicy", job, its_own | {"ingress": [{"from": [its_own]}]}),
        _object("batch/v1", "Job", job, indexed | spec),
    )


def hand_over(job: CloudJob, spec: str) -> dict[str, str]:
    if job.nodes == 1:
        return pod.create(job, spec, "job", f"job/{job.name}")
    leader = f"--tail=-1 --selector=mmgrpo/job={job.name},batch.kubernetes.io/job-completion-index=0"
    return pod.create(job, spec, "job,service,networkpolicy", leader)


def _object(api: str, kind: str, job: CloudJob, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": api, "kind": kind, "metadata": pod.metadata(job), "spec": spec}


def _on_exit_code(action: str, code: int) -> dict[str, Any]:
    return {"action": action, "onExitCodes": {"containerName": pod.CONTAINER, "operator": "In", "values": [int(code)]}}


PLATFORM = Platform("kubernetes", pod.OPTIONS, "refuse", render, hand_over)
