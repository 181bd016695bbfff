"""What verl and vLLM lack to train on a CPU. Never loaded on GPUs."""
