"""Samples and their prepared images."""
