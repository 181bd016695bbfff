"""report.html and the model card, from a run folder alone."""
