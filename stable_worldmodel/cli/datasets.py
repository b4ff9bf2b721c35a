"""What the dataset commands print."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from stable_worldmodel import data


def inspect(path: str | Path, verify: bool = False) -> None:
    """Show a dataset's provenance, its columns and each factor's spread.

    Args:
        path: the dataset.
        verify: read every row, and fail if any is damaged.
    """
    found = data.inspect_dataset(path, verify)
    console = Console(markup=False, emoji=False, highlight=False)

    def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        grid = Table(box=None, pad_edge=False)
        for name in header:
            grid.add_column(name, overflow="fold", no_wrap=not grid.columns)
        for row in rows:
            grid.add_row(*map(_text, row))
        if grid.row_count:
            console.print()
            console.print(grid)

    console.print(_size(found), soft_wrap=True)
    if found["parts"]:
        console.print("Unfinished: the command that wrote it is still running, or will finish it if run again.")
    record = found["provenance"]
    facts = [(name, record[name]) for name in record if name != "runs"]
    for run in record.get("runs", []):
        spans = ", ".join(f"{first} to {stop - 1}" for first, stop in run["episodes"][:10])
        facts.append((f"seed {run['seed']}", f"episodes {spans}{', ...' if len(run['episodes']) > 10 else ''}"))
        facts += [(f"  {name}", run[name]) for name in ("policy", "options", "versions")]
        if run.get("diverged"):
            facts.append(("  diverged", f"{len(run['diverged']):,} episodes were left out"))
    facts += found.get("recording", {}).items()
    facts += [(step.pop("step"), step) for step in found["history"]]
    table(["Provenance", ""], facts or [("none recorded", "")])
    columns = [(name, *column.values()) for name, column in found["columns"].items()]
    table(["Column", "Type", "Row"], columns)
    spreads = [
        (key, spread["distinct"], spread["min"], spread["max"], spread["mean"])
        for key, spread in found["factors"].items()
    ]
    table(["Factor", "Distinct", "Min", "Max", "Mean"], spreads)
    if verify:
        checked = "matches its checksum" if found["format"] else "can be read; this file has no checksums of ours"
        console.print(f"\nVerified: every row {checked}.")


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{name}={{{_text(entry)}}}" if isinstance(entry, dict) else f"{name}={_text(entry)}"
            for name, entry in value.items()
        )
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_text, value))})"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _size(found: dict[str, Any]) -> str:
    return f"{found['path']}: {found['episodes']:,} episodes, {found['rows']:,} rows, {decimal(found['bytes'])}"


def announce(written: Path | tuple[Path, ...]) -> None:
    for path in written if isinstance(written, tuple) else [written]:
        print(f"Wrote {_size(data.inspect_dataset(path))}")
