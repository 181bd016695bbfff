"""Scorers that turn a reply into a reward."""
