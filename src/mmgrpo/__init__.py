"""Train a vision-language model with GRPO on Agent Lightning, verl and vLLM."""

from mmgrpo import old_names

old_names.install()
