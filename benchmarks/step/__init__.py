"""The time of a training step, in mmgrpo and in three other ways. Run by scripts/benchmark."""
