#!/bin/sh
# What both images need from Ubuntu. Triton compiles at run time, with gcc and Python.h. KubeRay's probes call wget.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
  ca-certificates g++ libnuma1 python3.12 python3.12-dev python3.12-venv wget
rm -rf /var/lib/apt/lists/*
