"""Making false captions and demonstrations."""
