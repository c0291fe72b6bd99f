"""Builds site/ from pages that are written to be read in the checkout. A warning or a broken link fails the build."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from parlons.cli import app

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = CHECKOUT / "build" / "docs"


def main() -> int:
    shutil.rmtree(PAGES, ignore_errors=True)
    unpublished = shutil.ignore_patterns("build.py", "__pycache__", "runs")
    shutil.copytree(CHECKOUT / "docs", PAGES, ignore=unpublished)
    shutil.copytree(CHECKOUT / "examples", PAGES / "examples", ignore=unpublished)
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]:
        _place(page).write_text(_for_the_site(page), encoding="utf-8")
    command = typer.main.get_command(app)
    with (PAGES / "reference" / "commands.md").open("a", encoding="utf-8") as commands:
        commands.writelines(_help_below(command.context_class(command, info_name="parlons", terminal_width=100)))
    return subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=CHECKOUT)


def _place(file: Path) -> Path:
    """A file's place on the site is its place in the checkout, without docs/."""
    return PAGES / file.resolve().relative_to(CHECKOUT).as_posix().removeprefix("docs/")


def _for_the_site(page: Path) -> str:
    def moved(link: re.Match[str]) -> str:
        target = _place(page.parent / link[0])
        if not (target.exists() or target.suffix == ".md"):  # Zensical checks only the links to pages
            sys.exit(f"{page} links to {link[0]}, which is not on the site")
        return Path(os.path.relpath(target, _place(page).parent)).as_posix()

    # These words after a fence are for tests/test_docs.py.
    text = re.sub(r'(?m)^(```\w+)( broker| output| tested-by=".*?")', r"\1", page.read_text(encoding="utf-8"))
    return re.sub(r"(?<=\]\()(?!\w+:|#)[^)#\s]+", moved, text)


def _help_below(group: Any) -> Iterator[str]:
    """A section for each command of a group's context, with what `--help` prints."""
    for name in group.command.list_commands(group):
        command = group.command.get_command(group, name)
        if command.hidden:
            continue
        context = command.context_class(command, info_name=name, parent=group)
        yield f"\n## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
        if hasattr(command, "list_commands"):
            yield from _help_below(context)


if __name__ == "__main__":
    sys.exit(main())
