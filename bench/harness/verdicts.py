"""Holds a row's times against its target."""

from collections.abc import Iterable, Mapping

from harness.race import Race
from harness.report import Row
from harness.timing import Timer

_MAX_LAUNCH_DRIFT_US = 0.15


def check_fairness(row: Row, timer: Timer) -> bool:
    """Whether launches are as quick as at the start of the run (see `timing`).

    If not, the row says so, and no target in it may be called met: a slowed peer makes it easier.
    """
    row.figures["launch_drift_us"] = drift_us = timer.launch_drift_us()
    if drift_us > _MAX_LAUNCH_DRIFT_US:
        row.note = f"not fair to the peers: each launch is {drift_us:.2f} µs slower than at first"
    return drift_us <= _MAX_LAUNCH_DRIFT_US


def judge_speed(
    row: Row, result: Race, ours: Iterable[str], speeds: Mapping[str, float], timer: Timer
) -> None:
    """`speeds` has the speed that we must reach, as a multiple of each peer's."""
    fair = check_fairness(row, timer)
    row.target = ", ".join(
        f"{peer}/{speed:g}" if speed >= 1 else f"{peer}*{1 / speed:.3g}"
        for peer, speed in speeds.items()
    )
    if not speeds or not speeds.keys() <= result.timings.keys():
        return
    limit_us = min(result.timings[peer].median_us / speed for peer, speed in speeds.items())
    row.target = f"<= {limit_us:.2f} ({row.target})"
    row.figures["limit_us"] = limit_us
    for name in result.timings.keys() & ours:
        met = result.timings[name].median_us <= limit_us
        row.cells[name].met = None if met and not fair else met


def judge_rate(
    row: Row, result: Race, ours: Iterable[str], sm_bytes: float, target: int | None, timer: Timer
) -> None:
    """Shows bytes per measured clock, where each SM's share of a layer is `sm_bytes`."""
    row.target, row.figures["least"] = f">= {target}" if target else "", target
    for name, timing in result.timings.items():
        clock_mhz = timer.clock_mhz(result.walks[name].replay)
        rate = sm_bytes / (timing.median_us * clock_mhz)
        cell = row.cells[name]
        cell.text = f"{rate:.1f} ({cell.text}, {clock_mhz:.0f})"
        cell.figures |= {"bytes_per_clock_per_sm": rate, "clock_mhz": clock_mhz}
        if target and name in ours:
            cell.met = rate >= target
