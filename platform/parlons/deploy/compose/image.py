"""The image that a stack's services share, and the files that it is built from."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import metadata
from importlib.resources import files
from pathlib import Path

from parlons.deploy.accounts import SECRET_FILE
from parlons.deploy.compose.wheel import PACKAGES, write_wheel
from parlons.errors import UsageError

_TEMPLATES = files("parlons") / "templates" / "image"
_FROM = re.compile(r"^FROM +(?:--\S+ +)*(\S+)(?: +AS +(\S+))? *$", re.IGNORECASE | re.MULTILINE)
_SECRETS = (b"**/.env*", b"**/secrets", f"**/*/{SECRET_FILE}".encode())
"""The last goes by the file's name: `admit --secrets` can write to any folder, at any time."""


@dataclass(frozen=True)
class Image:
    context: str
    """The folder to build, as seen from the compose file."""
    dockerfile: str
    extras: tuple[str, ...]
    bases: tuple[str, ...]
    """The images that the Dockerfile starts from."""


def folder_for_bundled(compose_file: Path) -> Path:
    """Where a bundled scenario is built. It needs none of the user's files, so none are copied into its image."""
    return Path.cwd() if is_checkout(Path.cwd()) else compose_file.parent / "parlons-image"


def prepare_image(folder: Path, compose_file: Path, class_paths: Iterable[str]) -> Image:
    """Give `folder` what it lacks to be built into an image for agents of these classes.

    The user's own Dockerfile and requirements are kept. Parlons's checkout builds from its source instead.
    """
    dockerfile = _choose_dockerfile(folder)
    if not is_checkout(folder):
        folder.mkdir(parents=True, exist_ok=True)
        templates = {dockerfile: "Dockerfile", "requirements.txt": "requirements.txt", ".dockerignore": "dockerignore"}
        for name, template in templates.items():
            if not (folder / name).exists():
                (folder / name).write_bytes((_TEMPLATES / template).read_bytes())
        _keep_secrets_out(folder / ".dockerignore")
        write_wheel(folder / "vendor")
    context = Path(os.path.relpath(folder.resolve(), compose_file.resolve().parent)).as_posix()
    return Image(context, dockerfile, _extras(class_paths), _bases(folder / dockerfile))


def is_checkout(folder: Path) -> bool:
    return (folder / "platform" / "parlons").is_dir()


def _choose_dockerfile(folder: Path) -> str:
    """`Dockerfile`, unless the folder already has one for something else."""
    for name in ("Dockerfile", "Dockerfile.parlons"):
        if not (folder / name).exists() or b"ARG FOLDERS" in (folder / name).read_bytes():
            return name
    raise UsageError(f"{folder / name} lacks the line ARG FOLDERS; move it away to have a new one written")


def _bases(dockerfile: Path) -> tuple[str, ...]:
    """Not its own stages, nor those that only a build argument names."""
    stages = _FROM.findall(dockerfile.read_text("utf-8-sig", "replace"))
    own = {"scratch", *(stage.lower() for _, stage in stages)}
    return tuple(dict.fromkeys(image for image, _ in stages if image.lower() not in own and "$" not in image))


def _keep_secrets_out(ignore_file: Path) -> None:
    """Every agent can read the whole image, so one agent's token must not be copied into it."""
    present = ignore_file.read_bytes().splitlines()
    if missing := [line for line in _SECRETS if line not in present]:
        ignore_file.write_bytes(b"\n".join([*present, *missing, b""]))


def _extras(class_paths: Iterable[str]) -> tuple[str, ...]:
    """A bundled package that is named after one of Parlons's extras needs that extra."""
    modules = [path.partition(":")[0].split(".") for path in class_paths]
    words = {word for module in modules if module[0] in PACKAGES for word in module}
    return tuple(sorted(words.intersection(metadata("parlons").get_all("Provides-Extra", []))))
