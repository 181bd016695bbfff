"""Secrets stay in the environment: they are no settings, so nothing prints or stores them."""

from collections.abc import MutableMapping
from pathlib import Path

from mmgrpo.errors import InputError

SECRET_VARIABLES = ("HF_TOKEN", "WANDB_API_KEY")


def load_secret_files(environ: MutableMapping[str, str]) -> None:
    """Turn each NAME_FILE, as Docker and Kubernetes mount secrets, into NAME."""
    for name in SECRET_VARIABLES:
        value = environ.pop(name, "").strip()
        if path := environ.pop(f"{name}_FILE", "").strip():
            if value:
                raise InputError(f"Both {name} and {name}_FILE are set.", "Keep one of the two.")
            try:
                value = Path(path).read_text(encoding="utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                # Without the path, in case the secret itself was put there.
                raise InputError(
                    f"Can't read the file that {name}_FILE names ({type(error).__name__}).",
                    "Point it at a readable UTF-8 file that holds the secret alone.",
                ) from None
        if value:
            environ[name] = value
