"""`parlons reproduce tiles`: tables 2, 3 and 4 of Buffet, Dutech and Charpillet."""

from pathlib import Path
from typing import Annotated

import typer

from parlons import UsageError


def reproduce(
    out: Annotated[Path, typer.Option(help="Folder for the charts and the CSV files.", file_okay=False)] = Path(
        "figures"
    ),
    quick: Annotated[bool, typer.Option("--quick", help="3 repeats instead of the paper's 10.")] = False,
    seed: Annotated[int, typer.Option(help="One seed gives one set of figures.")] = 0,
    table: Annotated[list[int] | None, typer.Option(min=2, max=4, help="Only this table; may be repeated.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Any other number of repeats.")] = None,
) -> None:
    """Redraw the tile-world paper's tables 2, 3 and 4, with `gated` and the exact optimum beside them."""
    from rich.console import Console
    from rich.progress import Progress

    try:
        from .tables import compute, write_csv
    except ModuleNotFoundError as error:
        raise UsageError(str(error)) from error
    from .charts import draw, summary
    from .runs import Run

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--out: cannot make {out}: {error.strerror}") from error
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Training and measuring", total=None)
        tables = compute(
            sorted(set(table or (2, 3, 4))),
            repeats or (3 if quick else 10),
            Run(seed=seed),
            lambda done, total: progress.update(bar, completed=done, total=total),
        )
    for number, bars in tables.items():
        stem = out / f"tiles-table{number}"
        write_csv(bars, stem.with_suffix(".csv"))
        draw(number, bars, stem.with_suffix(".png"))
        Console().print(summary(number, bars))
        typer.echo(f"Wrote {stem}.png and {stem}.csv")
