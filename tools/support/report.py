"""Results as Markdown tables, printed or written into docs/."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1 else f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def publish(page: str, name: str, text: str, write: bool) -> None:
    """Print a result and, with `write`, put it between its markers in a page of docs/."""
    print(f"\n{text}\n", flush=True)
    if write:
        path, start, end = DOCS / page, f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, rest = path.read_text().partition(start)
        if end not in rest:
            raise SystemExit(f"{path} has no {start} ... {end}")
        path.write_text(f"{before}{start}\n{text}\n{end}{rest.partition(end)[2]}")
