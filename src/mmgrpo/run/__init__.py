"""The run folder, the checks before a run, and the supervision of its processes."""
