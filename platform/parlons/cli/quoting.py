"""Paths in the commands that Parlons suggests."""

import shlex
import subprocess
import sys
from pathlib import Path


def quoted(path: Path) -> str:
    """As one word of the user's shell. That of Windows knows no single quotes."""
    return subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(str(path))
