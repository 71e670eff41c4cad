"""Compositionality benchmarks for vision-language models, as pytest items with a gate."""
