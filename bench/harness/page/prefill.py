"""The tables of the section `prefill`, each under its name in the template."""

from harness.page.figures import Entry, Figures
from harness.page.markdown import Column, figure, of_row, table, text
from harness.page.names import label

_US = "median_us"


def parts(figures: Figures) -> dict[str, str]:
    """All of them."""
    return {**_chunks(figures), **_prompts(figures)}


def _name(entry: Entry) -> str:
    return text(label(entry.name))


def _ms(cell: str, name: str = _US, digits: int = 1) -> Column:
    return figure(cell, name, lambda us: f"{us / 1e3:,.{digits}f}", is_judged=False)


def _error(cell: str, name: str, peer: str = "") -> Column:
    """A cell has several errors, of which only those that have missed are in bold."""

    def show(entry: Entry) -> str:
        limits = (entry.figures.get("most"), entry.get(peer, name))
        error = entry.get(cell, name) or 0
        has_missed = any(limit is not None and error > limit for limit in limits)
        return figure(cell, name, ".2e", is_judged=has_missed)(entry)

    return show


def _chunks(figures: Figures) -> dict[str, str]:
    times = {
        "µs, by tokens \N{MULTIPLICATION SIGN} heads": _name,
        "FLA's chunks alone": figure("FLA", _US, ",.1f"),
        "FLA's chain": figure("FLA's chain", _US, ",.1f"),
        "Exact": figure("ours, exact", _US, ",.1f"),
        "Fast": figure("ours", _US, ",.1f"),
        "Target": of_row("limit_us", ",.1f"),
    }
    errors: dict[str, Column] = {
        "Rule": lambda entry: text(label(entry.name.partition("-decay-")[0])),
        "Decays": lambda entry: text(entry.name.partition("-decay-")[2]),
        "State: FLA": _error("FLA", "state_error"),
        "State: ours": _error("ours", "state_error", "FLA"),
        "Outputs: FLA": _error("FLA", "output_error"),
        "Outputs: ours": _error("ours", "output_error", "FLA"),
        "Ours in f32": figure("ours", "unrounded_error", ".2e", is_judged=False),
        "Rounding alone": of_row("rounding_error", ".2e"),
    }
    return {
        "prefill_chunks": table(figures.rows("prefill", "kda-[0-9]*", "gdn-[0-9]*"), times),
        "prefill_decays": table(figures.rows("prefill", "*-decay-*"), errors),
    }


def _prompts(figures: Figures) -> dict[str, str]:
    def megabytes(name: str) -> Column:
        return figure("ours", name, lambda size: f"{size / 1e6:,.1f}")

    errors = {
        "Model": _name,
        "Logits": _error("ours", "logits_error"),
        "Recurrent state": _error("ours", "state_error"),
        "At most": of_row("most", ".0e"),
    }
    share = {
        "Fast, on 8 SMs": _name,
        "ms": _ms("ours"),
        "TFLOP/s": figure("ours", "tflops", ".1f", is_judged=False),
        "The limit's": figure("floor", "tflops", ".1f"),
        "Share": figure("ours", "share", ".0%"),
        "Target": of_row("least", ".0%"),
    }
    peer = {
        "Fast, ms": _name,
        "transformers, eager": _ms("transformers, eager"),
        "In a graph": _ms("transformers, graph"),
        "deltastep": _ms("ours"),
        "Times the faster": figure("ours", "speed", ".2f"),
        "Target": of_row("least", "g"),
    }
    gain: dict[str, Column] = {
        "Exact": _name,
        "SMs": lambda entry: text(entry.figures.get("sms", "All")),
        "ms": _ms("ours", digits=0),
        "Token by token": _ms("ours", "stepping_us", 0),
        "Gain": figure("ours", "gain", ".1f"),
        "Target": of_row("least", "g"),
    }
    growth: dict[str, Column] = {
        "Mode": lambda entry: "Fast" if entry.name.endswith("-fast-growth") else "Exact",
        "ms at 2,048": _ms("ours", "short_us", 0),
        "At 20,480": _ms("ours", "long_us", 0),
        "Linear, µs a token": figure("ours", "linear_us_per_token", ".1f", is_judged=False),
        "Quadratic, at 20,480": figure("ours", "quadratic_share", ".0%", is_judged=False),
        "ms at 6,144": _ms("ours", "middle_us", 0),
        "As fitted": _ms("ours", "fitted_middle_us", 0),
        "Scratch, MB at 2,048": megabytes("short_scratch_bytes"),
        "MB at 20,480": megabytes("long_scratch_bytes"),
    }
    roles = {"error": errors, "share": share, "peer": peer, "gain": gain, "growth": growth}
    return {
        f"prefill_{role}": table(figures.rows("prefill", f"*-{role}"), columns)
        for role, columns in roles.items()
    }
