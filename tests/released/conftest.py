collect_ignore = ["format-1"]
