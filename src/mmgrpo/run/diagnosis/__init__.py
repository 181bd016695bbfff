"""From logs to causes."""
