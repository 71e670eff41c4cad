"""Reading and writing files: where they live, digests, atomic replacement and YAML."""
