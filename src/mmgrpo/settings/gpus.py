"""The GPUs that this process may use, read from the driver without touching CUDA."""

import os
from dataclasses import dataclass

import pynvml


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    capability: tuple[int, int]
    free_bytes: int | None
    """None where the driver doesn't say: unified memory, or MIG."""
    total_bytes: int | None = None


@dataclass(frozen=True)
class GpuHost:
    driver: str | None = None
    gpus: tuple[Gpu, ...] = ()
    problem: str = ""
    """Why there is no driver to ask."""


def read_gpus() -> GpuHost:
    try:
        pynvml.nvmlInit()
        try:
            gpus = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
            visible = visible_among(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
            return GpuHost(pynvml.nvmlSystemGetDriverVersion(), visible)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return GpuHost(problem=str(error))


def visible_among(gpus: list[Gpu], selection: str | None) -> tuple[Gpu, ...]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: indices or starts of UUIDs, up to the first that names no GPU."""
    if selection is None:
        return tuple(gpus)
    visible = []
    for entry in (entry.strip() for entry in selection.split(",")):
        named = [
            gpu
            for index, gpu in enumerate(gpus)
            if entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))
        ]
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return tuple(visible)


def _describe(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        sizes = memory.free, memory.total
    except pynvml.NVMLError:
        sizes = None, None
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Gpu(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle), (major, minor), *sizes)
