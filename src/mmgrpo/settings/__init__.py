"""Typed settings, the cache policy, model families, and their translation to verl."""
