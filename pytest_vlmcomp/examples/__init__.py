"""Pictures, examples and measures; decoding and sampling."""
