"""Run as `PYTHONPATH=bench python -m unittest harness.page.tests`."""

import json
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

from harness import page
from harness.errors import SetupError
from harness.page import prefill
from harness.page.figures import Figures, Run
from harness.page.markdown import NOT_MEASURED
from harness.report import Cell, Report, Row, Table

_MARKUP = "<script>|*[a](b)\n`&"


def _run(card: str, section: str, rows: Sequence[Row], is_whole: bool = False) -> Run:
    report = Report({"card": card, "ours": "/a/library.so"}, {Table(section, _MARKUP): list(rows)})
    whole = [section] if is_whole else []
    return {"suits_page": True, "whole_sections": whole, "rows": report.records()}


def _rate(name: str, rate: float) -> Row:
    def cell(value: float, met: bool | None) -> Cell:
        return Cell("", {"bytes_per_clock_per_sm": value, "samples_us": [1.0]}, met)

    cells = {"ours": cell(rate, rate >= 18), "floor": cell(60.0, None)}
    return Row(name, cells, figures={"token_bytes": 500_000_000, "sms": 8, "least": 18})


def _merged(*runs: Run) -> Figures:
    figures = Figures([])
    for run in runs:
        figures.merge(run)
    return figures


class Page(unittest.TestCase):
    def setUp(self) -> None:
        self.committed = Figures.parse((page.DOCS / page.FIGURES).read_text("utf-8"))

    def test_the_committed_files_are_what_the_committed_figures_render_to(self) -> None:
        for name, text in page.render(self.committed).items():
            stored = (page.DOCS / name).read_text("utf-8")
            self.assertTrue(stored == text, f"docs/{name} is stale: run `bench/run --render`")

    def test_a_partial_run_replaces_only_its_rows_and_names_its_machine(self) -> None:
        first = _run("Old", "models", [_rate("a-8sms", 1.0), _rate("b-8sms", 2.0)])
        figures = _merged(first, _run("New", "models", [_rate("a-8sms", 3.0)]))
        places = [(entry.name, entry.machine["card"]) for entry in figures.entries]
        self.assertEqual(places, [("a-8sms", "New"), ("b-8sms", "Old")])
        self.assertIn("| **2.0** | 60.0 | 18 | Old |", page.render(figures)["performance.md"])
        self.assertEqual(Figures.parse(figures.text()), figures)
        self.assertNotRegex(figures.text(), "library|samples")

    def test_a_whole_section_drops_the_rows_that_it_no_longer_has(self) -> None:
        old = [_run("A", section, [_rate("old", 1.0)]) for section in ("sms", "models")]
        figures = _merged(*old, _run("A", "models", [_rate("new", 1.0)], is_whole=True))
        self.assertEqual([entry.name for entry in figures.entries], ["old", "new"])

    def test_a_projection_takes_the_lesser_rate_and_only_a_miss_is_bold(self) -> None:
        for rate, shown, orin_nx in ((5.0, "| **5.0** |", "36.8"), (20.0, "| 20.0 |", "81.6")):
            figures = _merged(_run("A", "models", [_rate("qwen3.5-0.8b-q4-8sms", rate)]))
            text = page.render(figures)["performance.md"]
            self.assertIn(shown, text)
            self.assertIn(f"| {orin_nx} / 0.500 = {2 * float(orin_nx):.0f} | 92.8 |", text)

    def test_each_row_of_a_prefill_stands_in_one_table_with_only_its_misses_in_bold(self) -> None:
        def ours(met: bool | None, **figures: object) -> dict[str, Cell]:
            return {"ours": Cell("", figures, met)}

        fla = {"FLA": Cell("", {"median_us": 250.0, "state_error": 3e-3, "output_error": 4e-3})}
        model, errors = "qwen3.5-0.8b-q4", {"state_error": 2e-3, "output_error": 5e-3}
        rows = {
            "| KDA, 2048 \N{MULTIPLICATION SIGN} 16 | 250.0 |  |  | **210.0** |": Row(
                "kda-2048x16", fla | ours(False, median_us=210.0)
            ),
            "| GDN | 1e-12 | 3.00e-03 | 2.00e-03 | 4.00e-03 | **5.00e-03** |": Row(
                "gdn-decay-1e-12", fla | ours(False, **errors), figures={"most": 1e-2}
            ),
            "| Qwen3.5-0.8B, 4 bits | **2.00e-02** | 2.00e-03 | 1e-02 |": Row(
                f"{model}-error", ours(False, logits_error=2e-2, **errors), figures={"most": 1e-2}
            ),
            "| Qwen3.5-0.8B, 4 bits | 90.0 |  |  | 55% |": Row(
                f"{model}-8sms-share", ours(True, median_us=9e4, share=0.55)
            ),
            "| Qwen3.5-0.8B, 4 bits |  |  |  | **0.90** |": Row(
                f"{model}-peer", ours(False, speed=0.9)
            ),
            "| Qwen3.5-0.8B, 4 bits | All |  |  | 19.7 |": Row(
                f"{model}-gain", ours(None, gain=19.7)
            ),
            "| Fast | 100 | 2,000 |": Row(
                f"{model}-8sms-fast-growth", ours(True, short_us=1e5, long_us=2e6)
            ),
        }
        tables = prefill.parts(_merged(_run("A", "prefill", list(rows.values()))))
        self.assertEqual([table.count("\n") for table in tables.values()], [2] * len(rows))
        for line in rows:
            self.assertIn(line, "".join(tables.values()))

    def test_a_prefill_may_have_failed_or_have_no_figures(self) -> None:
        self.assertEqual(set(prefill.parts(Figures([])).values()), {NOT_MEASURED})
        roles = ("error", "8sms-share", "peer", "gain", "8sms-exact-growth")
        names = ["kda-2048x16", "kda-decay-0.9999", *(f"model-{role}" for role in roles)]
        figures = _merged(_run("A", "prefill", [Row.failure(name, "it hung") for name in names]))
        self.assertEqual(page.render(figures)["performance.md"].count("it hung"), len(names))

    def test_text_from_a_machine_stays_text(self) -> None:
        cpu = Row(_MARKUP, {_MARKUP: Cell(_MARKUP, met=False)}, _MARKUP, _MARKUP)
        rows = [_rate(f"{_MARKUP}-8sms", 1.0), Row.failure("b-8sms", _MARKUP)]
        with patch("harness.page.tables.import_module"):
            files = page.render(_merged(_run(_MARKUP, "models", rows), _run("", "cpu", [cpu])))
        self.assertIn(r"| **&lt;script&gt;\|\*\[a\](b)\\n\`&amp;** |", files["performance.md"])
        self.assertNotIn("<script", files["performance.md"] + files["performance.svg"])
        self.assertIn("<script>", "".join(ElementTree.XML(files["performance.svg"]).itertext()))

    def test_every_row_may_have_failed_or_lack_any_contender(self) -> None:
        for entry in self.committed.entries:
            lacking = [{k: v for k, v in entry.cells.items() if k != it} for it in entry.cells]
            entry.cells = next((cells for cells in lacking if cells), entry.cells)
        page.render(self.committed)
        for entry in self.committed.entries:
            entry.cells, entry.figures = {"all": {"error": "it crashed"}}, {}
        self.assertIn("it crashed", page.render(self.committed)["performance.md"])

    def test_other_files_are_refused(self) -> None:
        unusual = json.dumps({**_run("A", "models", []), "suits_page": False})
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.json")
            for text in ("", "[]", '{"rows": [1]}', unusual):
                path.write_text(text)
                self.assertRaises(SetupError, page.read_run, path)
