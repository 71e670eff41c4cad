"""Making a benchmark from true captions, by writing a false one for each."""
