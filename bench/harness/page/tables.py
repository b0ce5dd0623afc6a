"""The page's tables and computed sentences, each under its name in the template."""

import inspect
from collections.abc import Callable, Sequence
from importlib import import_module

from harness.page.figures import Entry, Figures
from harness.page.markdown import (
    NOT_MEASURED,
    Column,
    figure,
    grid,
    hardware,
    marked,
    of_row,
    remarks,
    table,
    text,
)
from harness.page.names import label

_US, _RATE = "median_us", "bytes_per_clock_per_sm"
_SOFTWARE = ("nvcc", "torch", "triton", "fla-core", "transformers", "sglang")
_PERCENTILES = {"p50": "p50_us", "p99": "p99_us", "p99.9": "p999_us", "Maximum": "max_us"}
_MODES = ("FLA", "launched", "launched, recorded", "resident", "resident, recorded")
_PEERS = {"transformers": "transformers", "Tuned": "transformers, tuned"}


def parts(figures: Figures) -> dict[str, str]:
    """All of them."""
    return {
        "machines": _machines(figures),
        **_models(figures),
        **_step(figures),
        **_round_trips(figures),
        **_policies(figures.rows("models", "policy-*")),
        **_programs(figures),
        "memory": _memory(figures),
        "cpu": _cpu(figures.rows("cpu")),
    }


def _name(entry: Entry) -> str:
    return text(label(entry.name))


def _tokens_per_s(cell: str, name: str = _US) -> Column:
    return figure(cell, name, lambda us: f"{1e6 / us:,.0f}", is_judged=False)


def _machines(figures: Figures) -> str:
    lines = []
    for machine in figures.machines():
        entries = [entry for entry in figures.entries if entry.machine == machine]
        sections = dict.fromkeys(entry.section for entry in entries)
        clocks = [cell.get("clock_mhz", 0) for it in entries for cell in it.cells.values()]
        card = [machine["card"], f"{machine.get('sm_count')} SMs"] if "card" in machine else []
        card += [f"up to {max(clocks):,.0f} MHz"] if any(clocks) else []
        host = (
            f"{machine['processor']}, {machine.get('cores')} cores"
            if "processor" in machine
            else ""
        )
        software = (f"{name} {machine[name]}" for name in _SOFTWARE if name in machine)
        lines.append([text(", ".join(map(str, it))) for it in (card, [host], software, sections)])
    return grid(["GPU", "Processor", "Software", "Sections"], lines)


def _models(figures: Figures) -> dict[str, str]:
    megabytes = of_row("token_bytes", ",.0f", 1e-6)
    confined = {
        "Model": _name,
        "SMs": of_row("sms", "d"),
        "MB a token": megabytes,
        "Tokens/s": _tokens_per_s("ours"),
        "Instructions a byte": figure("ours", "instructions_per_byte", ".3f", is_judged=False),
        "Bytes per clock per SM": figure("ours", _RATE, ".1f"),
        "The limit's": figure("floor", _RATE, ".1f"),
        "Target": of_row("least", "g"),
    }
    whole = {
        "Model": _name,
        "MB a token": megabytes,
        "Tokens/s": _tokens_per_s("ours"),
        "The limit's": _tokens_per_s("floor"),
        "Share": figure("ours", "share", ".0%"),
        "Target": of_row("least", ".0%"),
    }
    peer = {
        "Tokens/s": _name,
        **{title: _tokens_per_s(cell) for title, cell in _PEERS.items()},
        "deltastep": _tokens_per_s("ours"),
        "Times the faster": figure("ours", "speed", ".2f"),
        "Target": of_row("least", "g"),
    }
    slots = {
        "On 8 SMs": _name,
        "Slots": of_row("slots", "d"),
        "Tokens/s of one": _tokens_per_s("ours", "one_us"),
        "Of all": figure("ours", "tokens_per_s", ",.0f", is_judged=False),
        "Gain": figure("ours", "gain", ".2f"),
        "Target": of_row("least", "g"),
    }
    growth: dict[str, Column] = {
        "Model": _name,
        "SMs": lambda entry: text(entry.figures.get("sms", "All")),
        "µs at 2,048": figure("ours", "short_us", ",.0f", is_judged=False),
        "At 20,480": figure("ours", "long_us", ",.0f", is_judged=False),
        "Growth of bytes": of_row("bytes_growth", ".2f"),
        "Of time, over that": figure("ours", "growth", ".2f"),
        "At most": of_row("most", "g"),
    }
    launches = {
        "Model": _name,
        "Launches a token": figure("ours", "launches", "d"),
        "Barriers": figure("ours", "barriers", "d", is_judged=False),
    }
    by_sms = sorted(figures.rows("models", "*sms"), key=lambda it: it.figures.get("sms", 0))
    return {
        "models_confined": table(by_sms, confined),
        "models_whole": table(figures.rows("models", "*-q[48]", "*-bf16"), whole),
        "models_peer": table(figures.rows("models", "*-peer"), peer),
        "models_slots": table(figures.rows("models", "*-slots"), slots),
        "models_growth": table(figures.rows("models", "*-growth"), growth),
        "models_launches": table(figures.rows("models", "*-launches"), launches),
    }


def _step(figures: Figures) -> dict[str, str]:
    def of(section: str, name: str, shape: str, peers: Sequence[str], **last: Column) -> str:
        entries = figures.rows(section)
        ours = sorted(
            {cell for entry in entries for cell in entry.cells if cell.startswith("ours")}
        )
        columns = {
            "Rule and shape": _name,
            "Floor": figure("floor", name, shape),
            **{peer: figure(peer, name, shape) for peer in peers},
            **{text(cell.removeprefix("ours ")): figure(cell, name, shape) for cell in ours},
        }
        return table(entries, columns | last)

    return {
        "step": of("step", _US, ".2f", ("SGLang", "FLA"), Target=of_row("limit_us", ".2f")),
        "shapes": of("shapes", _US, ".2f", ()),
        "sms": of("sms", _RATE, ".1f", (), Target=of_row("least", "g")),
    }


def _round_trips(figures: Figures) -> dict[str, str]:
    alone, loaded = (figures.row("resident", name) for name in ("alone", "loaded"))
    times = [
        [mode[0].upper() + mode[1:]]
        + [
            figure(mode, name, ".1f", is_judged=False)(entry)
            for entry in (alone, loaded)
            for name in _PERCENTILES.values()
        ]
        for mode in _MODES
        if mode in alone.cells | loaded.cells
    ]
    header = ["µs", *_PERCENTILES, "Loaded: p50", *list(_PERCENTILES)[1:]]

    results = []
    trip = next(iter(figures.rows("round-trip")), alone)
    for cell, values in trip.cells.items():
        if "excess_us" in values:
            target = f"Launched, {text(cell.removeprefix('ours '))}: 6 µs over an empty kernel"
            shown = f"{values['excess_us']:.1f} over {trip.get('empty launch', 'p50_us'):.1f}"
            results.append([target, marked(trip, cell, shown)])

    def compare(target: str, judged: str, pair: tuple[str, str], show: Callable[..., str]) -> None:
        if all(alone.get(cell, "p50_us") for cell in pair):
            results.append([target, marked(alone, judged, show(*map(alone.cells.get, pair)))])

    compare(
        "Resident: 5 µs over the device's own time",
        "device",
        ("resident", "device"),
        lambda ours, device: f"{ours['p50_us'] - device['p50_us']:.1f} over {device['p50_us']:.1f}",
    )
    compare(
        "Resident: twice FLA's speed, at p50 and p99",
        "FLA",
        ("resident", "FLA"),
        lambda ours, fla: " and ".join(f"{fla[it] / ours[it]:.2f}" for it in ("p50_us", "p99_us")),
    )
    for mode in ("launched", "resident"):
        compare(
            f"The recorder adds under 5% at p50, {mode}",
            f"{mode}, recorded",
            (f"{mode}, recorded", mode),
            lambda recorded, plain: f"{recorded['p50_us'] / plain['p50_us'] - 1:.1%}",
        )
    return {
        "round_trips": grid(header, times) + remarks([alone, loaded]),
        "round_trip_targets": grid(["Target", "Result"], results)
        + remarks(figures.rows("round-trip")),
    }


def _policies(entries: Sequence[Entry]) -> dict[str, str]:
    columns = {"Policy": _name, "Image, KB": of_row("image_bytes", ",.0f", 1e-3)}
    for mode in ("CPU", "launched", "resident"):
        columns[f"{mode[0].upper()}{mode[1:]}: p50"] = figure(mode, "p50_us", ",.1f")
        columns[f"{mode[0].upper()}{mode[1:]}: p99"] = figure(mode, "p99_us", ",.1f")

    timed = [entry for entry in entries if entry.get("CPU", "p50_us")]
    timed.sort(key=lambda entry: entry.figures["image_bytes"])
    modes: dict[str, list[str]] = {}
    for mode in ("resident", "launched") if timed else ():
        loses = [it.cells[mode]["p50_us"] >= it.cells["CPU"]["p50_us"] for it in timed]
        first = max((index + 1 for index, lost in enumerate(loses) if lost), default=0)
        if first == len(timed):
            where = "not even at the largest of these sizes"
        else:
            size = f"{timed[first].figures['image_bytes'] / 1e3:,.0f} KB"
            where = f"from the policy of {size} on" if first else "at all of these sizes"
        modes.setdefault(where, []).append(mode)
    sentences = (f"When {' or '.join(it)}, the GPU is the faster {at}." for at, it in modes.items())
    return {"policies": table(entries, columns), "crossover": " ".join(sentences)}


def _programs(figures: Figures) -> dict[str, str]:
    def compared(first: str, name: str, peers: dict[str, str], target: Column) -> dict[str, Column]:
        columns = {title: figure(cell, name, ".1f") for title, cell in peers.items()}
        return {first: _name, **columns, "deltastep": figure("ours", name, ".1f"), "Target": target}

    floor, limit_us = {"Floor": "floor"}, of_row("limit_us", ".1f")
    peers = {"Peer": "PyTorch + FLA", "Joined": "the same, joined"}
    rates = compared("On 8 SMs, bytes per clock per SM", _RATE, floor, of_row("least", "g"))
    return {
        "linear": table(
            figures.rows("linear", without="*-sms"), compared("µs", _US, floor, limit_us)
        ),
        "linear_confined": table(figures.rows("linear", "*-sms"), rates),
        "layers": table(
            figures.rows("layers", without="*-sms"), compared("µs", _US, peers, limit_us)
        ),
        "ops": _ops(figures.rows("ops")),
    }


def _ops(entries: Sequence[Entry]) -> str:
    judged = [entry for entry in entries if "met" in entry.cells.get("ours", {})]
    missed = [entry for entry in judged if not entry.cells["ours"]["met"]]
    if not judged:
        return NOT_MEASURED + remarks(entries)
    summary = f"Of {len(judged)} rows, {len(judged) - len(missed)} meet that."
    if missed:
        excesses_us = sorted(it.cells["ours"][_US] - it.figures["limit_us"] for it in missed)
        worst = max(missed, key=lambda it: it.cells["ours"][_US] / it.figures["limit_us"])
        summary += (
            f" **The others are slower**, at the median by {excesses_us[len(missed) // 2]:.1f} µs."
            f" The worst is {text(worst.name)}, with {worst.cells['ours'][_US]:.1f} µs"
            f" against {worst.figures['limit_us']:.1f}."
        )
    return summary + remarks([entry for entry in entries if entry not in judged])


def _memory(figures: Figures) -> str:
    lines, entries = [], [*figures.rows("memory"), *figures.rows("models", "*-memory")]
    for entry in figures.rows("memory"):
        cell = next(iter(entry.cells))
        shown = figure(cell, "extra_bytes", lambda size: f"{size / 1024:,.0f} KiB")(entry)
        lines.append([f"A step ({_name(entry)}) on a GPU, beyond its two banks", shown, "1 MiB"])
    for entry in figures.rows("models", "*-memory"):
        what = f"{_name(entry)}, with 2,048 tokens, beyond an empty CUDA context"
        device, host = (entry.get("ours", f"{side}_bytes") for side in ("device", "host"))
        if device is not None and host is not None:
            shown = marked(entry, "ours", f"{(device + host) / 1e6:,.0f} MB")
            shown += f": {device / 1e6:,.0f} on the device, {host / 1e6:,.0f} on the host"
            lines.append([what, shown, of_row("most", "g")(entry) + " MB"])
    return grid(["", "Measured", "Target"], lines) + remarks(entries)


def _cpu(entries: Sequence[Entry]) -> str:
    def verbatim(cell: str) -> Column:
        return lambda it: marked(it, cell, text(it.cells.get(cell, {}).get("text", "")))

    if not entries:
        return NOT_MEASURED
    blocks = [inspect.cleandoc(import_module("harness.cpu").__doc__ or "")]
    blocks.append(f"The processor: {' and '.join(dict.fromkeys(map(hardware, entries)))}.")
    for title in dict.fromkeys(entry.table for entry in entries):
        rows = [entry for entry in entries if entry.table == title]
        cells = {text(cell): verbatim(cell) for entry in rows for cell in entry.cells}
        columns: dict[str, Column] = {"": lambda it: text(it.name), **cells}
        if any(entry.target for entry in rows):
            columns["Target"] = lambda it: text(it.target)
        blocks += [f"### {text(title)}", table(rows, columns)]
    return "\n\n".join(blocks)
