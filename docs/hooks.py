"""What MkDocs needs to make a site of pages that are written to be read in the checkout."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from parlons.cli import app

CHECKOUT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Adds what the pages link to outside docs/."""
    for path in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("examples/**/*.*")]:
        if path.suffix != ".pyc":
            files.append(File.generated(config, path.relative_to(CHECKOUT).as_posix(), abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri == "reference/commands.md":
        command = typer.main.get_command(app)
        markdown += "".join(_help_below(command.context_class(command, info_name="parlons", terminal_width=100)))
    # These words after a fence are for tests/test_docs.py.
    markdown = re.sub(r'^(```\w+)( broker| tested-by=".*?")', r"\1", markdown, flags=re.MULTILINE)
    return re.sub(r"(?<=\]\()(?!\w+:|#)[^)#\s]+", lambda link: _on_the_site(link[0], page.file), markdown)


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


def _on_the_site(link: str, page: File) -> str:
    """A file's place on the site is its place in the checkout, without docs/."""
    target = (Path(str(page.abs_src_path)).parent / link).resolve().relative_to(CHECKOUT)
    return posixpath.relpath(target.as_posix().removeprefix("docs/"), posixpath.dirname(page.src_uri) or ".")
