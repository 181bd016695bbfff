"""Builds our images on a stand-in for their first stage, so that no image registry is needed."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, run

STAND_IN = "mmgrpo-test-system:1"
BUILD_SECONDS = 1800
# Test images get names of their own, so that yours stay as they are.
IMAGES = {"cpu": "mmgrpo-test:cpu", "train": "mmgrpo-test:cuda"}


def skip_without_docker():
    if not shutil.which("docker") or run("docker", "info").returncode:
        pytest.skip("no Docker engine is reachable")
    for plugin in ("compose", "buildx"):
        if run("docker", plugin, "version").returncode:
            pytest.skip(f"docker has no {plugin} plugin")


def ensure_stand_in():
    """Debian from debootstrap, with conda-forge's Python 3.12."""
    if run("docker", "image", "inspect", STAND_IN).returncode == 0:
        return
    if os.geteuid() or not all(map(shutil.which, ("debootstrap", "micromamba"))):
        pytest.skip("making the stand-in base image needs root, debootstrap and micromamba")
    with tempfile.TemporaryDirectory() as scratch:
        root, archive = Path(scratch, "root"), Path(scratch, "root.tar")
        packages = "--include=ca-certificates,libnuma1"
        run("debootstrap", "--variant=minbase", packages, "bookworm", root, timeout=900, check=True)
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "--relocate-prefix", "/opt/python"]
        run(*create, "-p", root / "opt/python", "python=3.12", timeout=900, check=True)
        (root / "usr/local/bin/python3.12").symlink_to("/opt/python/bin/python3.12")
        run("tar", "-C", root, "-cf", archive, ".", timeout=300, check=True)
        path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        run("docker", "import", "--change", path, archive, STAND_IN, timeout=300, check=True)


class Project:
    """The shipped compose.yaml in a folder of its own, with the override that a closed network needs."""

    def __init__(self, folder, source=ROOT):
        self.folder = folder
        self.runs = folder / "runs"
        self.runs.mkdir(parents=True)
        shutil.copy(ROOT / "compose.yaml", folder)
        build = {
            "context": str(source),
            "network": "host",
            "args": {"CPU_SYSTEM": STAND_IN, "CUDA_SYSTEM": STAND_IN},
            "secrets": ["ca-bundle"],
        }
        # No network at all: a run must not need one, and can't reach outward by mistake.
        services = {name: {"image": image, "build": build, "network_mode": "none"} for name, image in IMAGES.items()}
        bundle = os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")
        # The servers are reached through their published ports, so they keep the project's own network.
        services |= {name: {"image": IMAGES["cpu"], "build": build} for name in ("serve-cpu", "tensorboard-cpu")}
        override = {
            "name": f"mmgrpo-test-{os.getpid()}",
            "services": services,
            "secrets": {"ca-bundle": {"file": bundle}},
        }
        (folder / "compose.override.yaml").write_text(yaml.safe_dump(override))

    def compose(self, *arguments, timeout=BUILD_SECONDS, **options):
        return run("docker", "compose", "--ansi=never", *arguments, cwd=self.folder, timeout=timeout, **options)

    def remove(self):
        self.compose("--profile=*", "down", "--volumes", "--timeout=1", timeout=120)


def docker_run(image, *arguments, options=(), timeout=120):
    name = f"mmgrpo-test-{os.getpid()}-run"
    try:
        return run("docker", "run", f"--name={name}", "--network=none", *options, image, *arguments, timeout=timeout)
    finally:
        run("docker", "rm", "--force", "--volumes", name)


def inspect(image):
    return json.loads(run("docker", "image", "inspect", image, check=True).stdout)[0]
