"""Where downloads and caches live."""

import os
from pathlib import Path

import platformdirs


def cache_home() -> Path:
    return Path(os.environ.get("VLMCOMP_HOME") or platformdirs.user_cache_dir("vlmcomp"))
