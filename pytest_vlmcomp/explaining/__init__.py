"""Finding out why a candidate's scores differ from its base's: `vlmcomp explain`."""
