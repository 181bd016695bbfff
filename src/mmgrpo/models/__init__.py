"""The model families. Each is one module here, and one line in `registry.FAMILIES`."""
