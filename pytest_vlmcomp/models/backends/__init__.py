"""One module or folder per spec prefix. Each declares a `BACKEND`, and imports without torch."""
