"""Terminal, Markdown, CSV and HTML views of a run."""
