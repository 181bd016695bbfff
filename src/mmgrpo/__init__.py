"""Train a vision-language model with GRPO on Agent Lightning, verl and vLLM."""
