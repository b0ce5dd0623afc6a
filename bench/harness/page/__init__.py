"""Writes `docs/performance.md` and its plot. It needs only Python.

`figures` keeps what was measured in `docs/performance.json`, and the page follows from that file
alone. The prose is `template.md`, which holds no measured figure: each `$name` in it is one of
`tables`, `prefill` or `projections`, written with `markdown`.
"""

import json
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.errors import SetupError
from harness.page import plot, prefill, projections, tables
from harness.page.figures import Figures, Run
from harness.report import write_whole

DOCS = Path(__file__).resolve().parents[3] / "docs"
FIGURES = "performance.json"


def read_run(path: Path) -> Run:
    """A file that `--out` wrote."""
    try:
        run: Any = json.loads(path.read_bytes())
        Figures([]).merge(run)
        suits_page = run["suits_page"]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(f"{path} is not a file from --out: {error!r}") from None
    if not suits_page:
        raise SetupError(f"{path} has several libraries, or other --sms or --max-architectures")
    return dict(run)


def render(figures: Figures) -> dict[str, str]:
    """The text of each file in the docs."""
    template = string.Template(Path(__file__).with_name("template.md").read_text("utf-8"))
    parts = {**tables.parts(figures), **prefill.parts(figures), **projections.parts(figures)}
    return {
        FIGURES: figures.text(),
        "performance.md": template.substitute(parts),
        "performance.svg": plot.draw(figures),
    }


def rewrite(runs: Iterable[Run], docs: Path = DOCS) -> None:
    """Merges these runs into the figures, in order, and writes all files."""
    stored = docs / FIGURES
    figures = Figures.parse(stored.read_text("utf-8")) if stored.exists() else Figures([])
    for run in runs:
        figures.merge(run)
    for name, text in render(figures).items():
        write_whole(docs / name, text)
