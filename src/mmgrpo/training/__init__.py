"""The trainer subclass and the Ray task around it."""
