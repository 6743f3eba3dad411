"""Formats the benchmark's results as a Markdown table and as a chart."""

from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds >= 1 else 3 if seconds >= 0.01 else 4}f}"


def _format_timings(timings: dict) -> str:
    return ", ".join(
        f"{name} {_format_seconds(timing['seconds'])}" for name, timing in timings.items()
    )


def compute_ratios(result: dict) -> list[float]:
    """Return the fastest peer's time divided by that of each of our interfaces."""
    peers = [timing["seconds"] for timing in result["peers"].values()]
    return (
        [min(peers) / timing["seconds"] for timing in result["commands"].values()] if peers else []
    )


def format_table(results: list[dict]) -> str:
    """Return `results` as a Markdown table."""
    rows = ["| Group | Case | streamstep, s | Peers, s | Ratio | Our MB |", "|---" * 6 + "|"]
    for result in results:
        peak = max(timing["peak_mb"] for timing in result["commands"].values())
        cells = [
            result["group"],
            result["name"],
            _format_timings(result["commands"]),
            _format_timings(result["peers"]),
        ]
        cells += [", ".join(f"{ratio:.2f}" for ratio in compute_ratios(result)), f"{peak:.0f}"]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def save_chart(results: list[dict], path: Path) -> None:
    """Plot the ratios of `results`, and save the chart as `path`."""
    rcParams["svg.fonttype"] = "none"
    compared = [result for result in reversed(results) if result["peers"]]
    axes = Figure(figsize=(8, 0.8 + 0.17 * len(compared)), layout="constrained").subplots()
    for row, result in enumerate(compared):
        for number, value in enumerate(compute_ratios(result)):
            color = "#1f7a8c" if value >= 2 else "#c9822b" if value >= 1 else "#b3261e"
            axes.plot(value, row, "o", color=color, markerfacecolor="none" if number else color)
    labels = [f"{result['group']}: {result['name']}" for result in compared]
    axes.set_yticks(range(len(compared)), labels, fontsize=8)
    axes.set_xscale("log")
    ticks = (0.1, 0.5, 1, 2, 5, 10)
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.grid(axis="y", color="#eeeeee")
    for line in (1, 2):
        axes.axvline(line, color="grey", linewidth=0.7)
    axes.set_xlabel("The fastest peer's time over ours (filled: our first interface)")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, metadata={"Date": None})
