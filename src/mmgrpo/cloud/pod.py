"""What a Kubernetes Job and a RayJob share: the pod, and kubectl."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from mmgrpo.cloud.client import call
from mmgrpo.cloud.job import STORAGE, CloudJob
from mmgrpo.errors import InputError

OPTIONS = ("gpu_type", "spot", "namespace", "secret_store")
CONTAINER, GPU, USER = "mmgrpo", "nvidia.com/gpu", 1000
# Kubernetes has no word for spot. These are the labels, and the taints, of EKS, Karpenter, GKE and AKS.
SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "karpenter.sh/capacity-type": "spot",
    "cloud.google.com/gke-spot": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}


def labels(job: CloudJob) -> dict[str, str]:
    return {"mmgrpo/job": job.name}


def metadata(job: CloudJob) -> dict[str, Any]:
    namespace = {"namespace": job.request.namespace} if job.request.namespace else {}
    return {"name": job.name, **namespace, "labels": labels(job)}


def pod_template(job: CloudJob, variables: Mapping[str, str], **container: Any) -> dict[str, Any]:
    amounts = {"cpu": str(job.cpus), "memory": f"{job.memory_gb}Gi"}
    plain = job.variables | {"XDG_CACHE_HOME": str(job.cache)} | dict(variables)
    shared_memory = {
        "name": "shared-memory",
        "emptyDir": {"medium": "Memory", "sizeLimit": f"{job.shared_memory_gb}Gi"},
    }
    ours = {
        "name": CONTAINER,
        "image": job.request.image,
        **container,
        "env": [*({"name": name, "value": value} for name, value in plain.items()), *_secrets(job)],
        "resources": {"requests": amounts, "limits": amounts | ({GPU: str(job.gpus)} if job.gpus else {})},
        "volumeMounts": [_storage_mount(), {"name": "shared-memory", "mountPath": "/dev/shm"}],
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": job.grace_seconds,
        # A service named mmgrpo would become MMGRPO_* variables.
        "enableServiceLinks": False,
        "securityContext": _security_context(),
        **_scheduling(job),
        "containers": [ours],
        "volumes": [_storage_volume(job), shared_memory],
    }
    return {"metadata": {"labels": labels(job)}, "spec": spec}


def create(job: CloudJob, spec: str, kinds: str, logs: str) -> dict[str, str]:
    """`kinds` are those in the spec; `logs` is what kubectl follows."""
    kubectl = ["kubectl", *([f"--namespace={job.request.namespace}"] if job.request.namespace else [])]
    # Without them the pods would wait for ever.
    claim = "Check your cluster's context, and make the claim as docs/cloud/kubernetes.md shows."
    modes = call([*kubectl, "get", "pvc", _claim(job), "--output=jsonpath={.spec.accessModes}"], fix=claim)
    if job.nodes > 1 and "ReadWriteMany" not in modes:
        raise InputError(f"The claim {_claim(job)} is {modes}.", "Several nodes need one that is ReadWriteMany.")
    if job.secrets:
        call([*kubectl, "get", "secret", _secret_store(job)], fix=f"Make it, with {' and '.join(job.secrets)} in it.")
    delete = shlex.join([*kubectl, "delete", kinds, f"--selector=mmgrpo/job={job.name}"])
    # Not apply, which would take a job that has ended for this one.
    call([*kubectl, "create", "--filename=-"], spec, f"Mend what it names. An earlier job goes with `{delete}`.")
    helper = f"{job.name}-files"
    pod = {"securityContext": _security_context(), "volumes": [_storage_volume(job)]}
    idle = {
        "name": helper,
        "image": job.request.image,
        "command": ["sleep", "3600"],
        "volumeMounts": [_storage_mount()],
    }
    fetching = (
        ["run", helper, f"--image={job.request.image}", "--restart=Never"],
        ["wait", "--for=condition=Ready", "--timeout=15m", f"pod/{helper}"],
        ["cp", f"{helper}:{job.run_dir}", job.name],
        ["delete", "pod", helper, "--now"],
    )
    fetching[0].append(f"--overrides={json.dumps({'spec': pod | {'containers': [idle]}}, separators=(',', ':'))}")
    return {
        "Logs": f"{shlex.join(kubectl)} logs --follow --pod-running-timeout=15m {logs}",
        "Cancel": delete,
        "Results": " && ".join(shlex.join([*kubectl, *step]) for step in fetching),
    }


def _security_context() -> dict[str, Any]:
    return {"runAsUser": USER, "runAsGroup": USER, "fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}


def _storage_mount() -> dict[str, str]:
    return {"name": "storage", "mountPath": str(STORAGE)}


def _storage_volume(job: CloudJob) -> dict[str, Any]:
    return {"name": "storage", "persistentVolumeClaim": {"claimName": _claim(job)}}


def _scheduling(job: CloudJob) -> dict[str, Any]:
    tolerated = [*[GPU] * bool(job.gpus), *(SPOT_LABELS if job.request.spot else ())]
    rules: dict[str, Any] = {}
    if tolerated:
        rules["tolerations"] = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in tolerated]
    if job.request.gpu_type:
        rules["nodeSelector"] = {f"{GPU}.product": job.request.gpu_type}
    if job.request.spot:
        any_of = [{"matchExpressions": [{"key": k, "operator": "In", "values": [v]}]} for k, v in SPOT_LABELS.items()]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": any_of}}
        rules["affinity"] = {"nodeAffinity": required}
    return rules


def _secrets(job: CloudJob) -> list[dict[str, Any]]:
    optional = {"HF_TOKEN": True} | dict.fromkeys(job.secrets, False)
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": _secret_store(job), "key": name, "optional": is_so}}}
        for name, is_so in optional.items()
    ]


def _claim(job: CloudJob) -> str:
    return _object_name(job.request.storage, "--storage", "a PersistentVolumeClaim")


def _secret_store(job: CloudJob) -> str:
    return _object_name(job.request.secret_store, "--secret-store", "a Secret")


def _object_name(given: str | None, flag: str, kind: str) -> str:
    if given and not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", given):
        raise InputError(f"{flag} is no name of a Kubernetes object.", f"Give the name of {kind}.")
    return given or "mmgrpo"
