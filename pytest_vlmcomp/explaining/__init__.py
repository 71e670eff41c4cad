"""Finding out why a candidate scores otherwise than its base: `vlmcomp explain`."""
