"""The plot: each speed as a share of its limit's, beside the peers' and the target."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

from harness.errors import printable
from harness.page.figures import Entry, Figures
from harness.page.names import label

_WIDTH, _LEFT, _TRACK, _PITCH, _BAR, _MARGIN = 860, 300, 400, 20, 14, 16
# The plot brings its own background, so it is readable even where a viewer ignores the query.
_STYLE = """
text { font: 13px sans-serif; fill: #1f2328 } .title { font-weight: bold }
.page { fill: #ffffff } .limit { fill: #dde1e6 } .target { fill: #1f2328 }
.ours { fill: #2f7ed8 } .peer { fill: #e08a1e }
@media (prefers-color-scheme: dark) {
  text, .target { fill: #e6edf3 } .page { fill: #0d1117 } .limit { fill: #30363d }
}
"""
_LEGEND = {"ours": "deltastep", "peer": "A peer", "limit": "The limit", "target": "Our target"}
_US, _RATE = "median_us", "bytes_per_clock_per_sm"


@dataclass(frozen=True)
class _Bar:
    name: str
    kind: str
    share: float
    caption: str
    target: float | None = None


def draw(figures: Figures) -> str:
    """An SVG document."""
    groups = {
        "Decoding on 8 SMs, in bytes per clock per SM": _confined(figures),
        "Decoding on the whole card, in tokens/s": _whole(figures),
        "One KDA step of 32 heads of 128, in µs": _step(figures.row("step", "kda-1x32")),
    }
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")

    def add(tag: str, content: str | None = None, kind: str = "", **at: float | str) -> None:
        shown = {key: it if isinstance(it, str) else f"{it:.1f}" for key, it in at.items()}
        element = ElementTree.SubElement(svg, tag, shown | ({"class": kind} if kind else {}))
        element.text, element.tail = content, "\n"

    add("title", "Speed as a share of the limit")
    add("style", _STYLE)
    add("rect", kind="page", width="100%", height="100%")
    add("text", "Speed as a share of the limit", "title", x=_MARGIN, y=_MARGIN + 12)
    for index, (kind, name) in enumerate(_LEGEND.items()):
        x, width = _LEFT + 110 * index, 2 if kind == "target" else _BAR
        add("rect", kind=kind, x=x, y=_MARGIN, width=width, height=_BAR)
        add("text", name, x=x + width + 6, y=_MARGIN + 12)

    y = _MARGIN + _PITCH
    for title, bars in ((title, list(bars)) for title, bars in groups.items()):
        if bars:
            add("text", title, "title", x=_MARGIN, y=y + _PITCH + 4)
            y += _PITCH + _BAR
        for bar in bars:
            add("text", printable(bar.name), x=_MARGIN + 12, y=y + 12)
            add("rect", kind="limit", x=_LEFT, y=y, width=_TRACK, height=_BAR)
            add("rect", kind=bar.kind, x=_LEFT, y=y, width=_TRACK * min(1, bar.share), height=_BAR)
            if bar.target:
                mark = _LEFT + _TRACK * min(1, bar.target) - 1
                add("rect", kind="target", x=mark, y=y - 2, width=2, height=_BAR + 4)
            add("text", bar.caption, x=_LEFT + _TRACK + 10, y=y + 12)
            y += _PITCH
    svg.attrib |= {"width": str(_WIDTH), "viewBox": f"0 0 {_WIDTH} {y + _MARGIN}"}
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _confined(figures: Figures) -> Iterator[_Bar]:
    for entry in figures.rows("models", "*-8sms"):
        if (ours := entry.get("ours", _RATE)) and (limit := entry.get("floor", _RATE)):
            target = entry.figures.get("least", 0) / limit
            yield _Bar(
                label(entry.name), "ours", ours / limit, f"{ours:.1f} of {limit:.1f}", target
            )


def _whole(figures: Figures) -> Iterator[_Bar]:
    for entry in figures.rows("models", "*-q[48]", "*-bf16"):
        peer = figures.row("models", f"{entry.name}-peer")
        times = {label(entry.name): ("ours", entry.get("ours", _US), entry.figures.get("least"))}
        for cell in peer.cells if peer.machine == entry.machine else ():
            if cell != "ours":
                times[f"The same in {cell}"] = ("peer", peer.get(cell, _US), None)
        for name, (kind, time_us, target) in times.items():
            if time_us and (limit_us := entry.get("floor", _US)):
                caption = f"{1e6 / time_us:,.0f} of {1e6 / limit_us:,.0f}"
                yield _Bar(name, kind, limit_us / time_us, caption, target)


def _step(entry: Entry) -> Iterator[_Bar]:
    ours = [cell for cell in entry.cells if cell.startswith("ours")]
    for cell in (*ours, "SGLang", "FLA"):
        if (time_us := entry.get(cell, _US)) and (limit_us := entry.get("floor", _US)):
            name, target_us = cell.replace("ours", "deltastep,"), entry.figures.get("limit_us")
            target = limit_us / target_us if target_us and cell in ours else None
            caption = f"{time_us:.2f} against {limit_us:.2f}"
            yield _Bar(
                name, "ours" if cell in ours else "peer", limit_us / time_us, caption, target
            )
