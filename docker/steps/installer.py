"""What the build steps share: where things are, and how packages get installed."""

import os
import subprocess
from pathlib import Path

DOCKER = Path(__file__).resolve().parent.parent
TOOLS = Path("/opt/tools")
VENV = Path("/opt/venv")
CA_BUNDLE = Path("/run/secrets/ca-bundle")


def trust_ca_bundle() -> None:
    """For networks that re-sign TLS. The bundle is a build secret, so no layer holds it."""
    if CA_BUNDLE.exists():
        os.environ.update(SSL_CERT_FILE=str(CA_BUNDLE), PIP_CERT=str(CA_BUNDLE))


def install(venv: Path, *arguments: str | Path, environ: dict[str, str] | None = None) -> None:
    """Exactly what is named: the locks are complete, and the stack's own bounds conflict."""
    uv = next(uv for uv in (venv / "bin/uv", TOOLS / "bin/uv") if uv.exists())
    options = ["--no-deps", "--no-cache", "--compile-bytecode", f"--python={venv}"]
    subprocess.run([uv, "pip", "install", *options, *arguments], env=os.environ | (environ or {}), check=True)
