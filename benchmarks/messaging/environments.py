"""Each peer, pinned, in a virtual environment of its own."""

import subprocess
import sys
import venv
from pathlib import Path

FOLDER = Path(__file__).parent.parent / ".peers"
UVLOOP = "uvloop==0.24.0"
REQUIREMENTS = {
    "aio-pika": ["aio-pika==10.2.1", "pydantic>=2.12,<3", UVLOOP],
    "spade": ["spade==4.1.4", "greenlet", UVLOOP],
    "autogen": ["autogen-core==0.7.5", "autogen-ext[grpc]==0.7.5", UVLOOP],
    "mango": ["mango-agents==2.4.0", UVLOOP],
    "osbrain": ["osbrain==0.6.5"],
    "faststream": ["faststream[rabbit]==0.7.8", UVLOOP],
    "temporal": ["temporalio==1.38.0", UVLOOP],
    "dbos": ["dbos==3.9.0", UVLOOP],
}


def python_for(peer: str) -> Path:
    """The peer's interpreter. It is installed at first use, and again when its pins change."""
    folder, pins = FOLDER / peer, "\n".join([sys.version, *REQUIREMENTS[peer]])
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing {REQUIREMENTS[peer][0]} into {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", str(python), "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", *REQUIREMENTS[peer]], check=True, stdout=sys.stderr)
        stamp.write_text(pins)
    return python
