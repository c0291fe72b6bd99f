"""A wheel of the Parlons that is running, however it was installed.

A project's image installs this file. It then has the very code that the user tried the agents on,
and never asks a package index for something called parlons.
"""

import hashlib
from base64 import urlsafe_b64encode
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

PACKAGES = ("parlons_protocols", "parlons", "parlons_agents")


def write_wheel(folder: Path) -> Path:
    """Put the wheel into `folder`, in place of any other of Parlons. The same code gives the same bytes."""
    installed = distribution("parlons")
    stem = f"parlons-{installed.version}"
    files = _package_files()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()

    folder.mkdir(exist_ok=True)
    for old in folder.glob("parlons-*.whl"):
        old.unlink()
    wheel = folder / f"{stem}-py3-none-any.whl"
    with ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    return wheel


def _package_files() -> dict[str, bytes]:
    files = {}
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root.parent)
            if path.is_file() and "__pycache__" not in name.parts:
                files[name.as_posix()] = path.read_bytes()
    return files


def _digest(content: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
