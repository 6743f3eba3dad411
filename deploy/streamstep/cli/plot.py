"""Draws a result's most frequent keys and its rank-frequency curve, with matplotlib."""

import heapq
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from matplotlib import font_manager, style
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import NullFormatter, StrMethodFormatter

from streamstep.cli.display import Display
from streamstep.cli.ranking import format_single_line, format_totals
from streamstep.model.errors import Refused
from streamstep.results.atomic import create_atomically
from streamstep.results.stored import StoredResult
from streamstep.results.top import Ranking, rank_keys

FORMATS = ("svg", "png")
MAX_BARS, MAX_GROUPS, MAX_LABEL = 100, 5, 60
INCHES_PER_BAR, INCHES_PER_CHARACTER = 0.22, 0.075
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # Safe for colour blindness.
STYLE = {
    "text.parse_math": False,  # A word with dollar signs is not a formula.
    "svg.fonttype": "none",  # The viewer's fonts draw the text, so every script shows.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
}


def plot_top(result: StoredResult, limit: int, target: Path, display: Display) -> None:
    """Draw the `limit` most frequent keys to `target`. After an error, nothing is written."""
    file_format = target.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise Refused(
            f"Cannot tell the format of {target}.",
            "End the name in .svg or .png.",
            code="unsupported_output_format",
        )
    if limit > MAX_BARS:
        raise Refused(
            f"A plot shows at most {MAX_BARS} keys, not {limit:,}.",
            "Lower -n.",
            code="invalid_option",
        )
    if result.typed:
        raise Refused(
            f"--plot draws counts, and {result.output} is typed output.",
            "Use --format chart.",
            code="not_counts",
        )
    if not find_spec("matplotlib"):
        raise Refused(
            "--plot needs matplotlib.",
            "Run: pip install 'streamstep[plot]'",
            code="missing_package",
        )
    group_count = 0
    largest: list[Ranking] = []
    for ranking in rank_keys(result, limit, with_histogram=True):
        group_count += 1
        if len(largest) < MAX_GROUPS or ranking.total > largest[-1].total:
            largest = heapq.nlargest(MAX_GROUPS, [*largest, ranking], key=lambda item: item.total)
    if not any(ranking.distinct for ranking in largest):
        raise Refused(
            f"{result.output} has no counts to draw.", "Check the job's input.", code="empty_result"
        )
    with create_atomically(target) as path:
        _draw_figure(largest, group_count, result, file_format, path)
    display.note(f"Drew {target}")


def _format_label(text: str) -> str:
    # XML allows neither of the two noncharacters.
    text = format_single_line(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
    return text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL - 1]}…"


def _format_group_label(ranking: Ranking) -> str:
    """Return the group's name, truncated at its start: it is often a path."""
    name = ", ".join(ranking.group) or "(no name)"
    return _format_label(name if len(name) <= 40 else f"…{name[-39:]}")


def _draw_figure(
    rankings: Sequence[Ranking],
    group_count: int,
    result: StoredResult,
    file_format: str,
    path: Path,
) -> None:
    labels = [
        [_format_label(word) for word, _ in ranking.iter_labels(result)] for ranking in rankings
    ]
    names = [_format_group_label(ranking) for ranking in rankings]
    fonts = _find_fonts("".join([*names, *map("".join, labels)]), file_format)
    unit = "documents" if result.counts_documents else "count"
    # Panels for the bars, then one for the curves, in rows of three.
    columns = 2 if len(rankings) in (1, 3) else 3
    rows = math.ceil((len(rankings) + 1) / columns)
    longest = max(len(label) for panel_labels in labels for label in panel_labels)
    width = columns * 4.2 + min(columns, len(rankings)) * longest * INCHES_PER_CHARACTER
    height = rows * max(1.1 + max(map(len, labels)) * INCHES_PER_BAR, 3.2)
    with style.context(["default", STYLE, {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        *panels, curves = (
            figure.add_subplot(rows, columns, n + 1) for n in range(len(rankings) + 1)
        )
        for ranking, panel, panel_labels, name, colour in zip(
            rankings, panels, labels, names, COLOURS, strict=False
        ):
            _draw_bars(panel, panel_labels, [count for _, count in ranking.top], colour)
            title = name if ranking.group else "Most frequent"
            totals = textwrap.fill(format_totals(ranking, result), 50)
            panel.set(title=f"{title}\n{totals}", xlabel=unit)
        _draw_curves(curves, rankings, unit)
        if group_count > len(rankings):
            figure.suptitle(f"The {len(rankings)} largest of {group_count:,} groups")
        figure.savefig(path, format=file_format, dpi=150)


def _draw_bars(panel: Any, labels: list[str], counts: list[int], colour: str) -> None:
    bars = panel.barh(range(len(counts)), counts, color=colour)
    panel.bar_label(bars, [f"{count:,}" for count in counts], padding=3, fontsize=8)
    panel.set_yticks(range(len(counts)), labels)
    panel.set(ylim=(max(len(counts), 5) - 0.4, -0.6), xticks=[])
    panel.margins(x=0.22)
    panel.tick_params(length=0)
    panel.spines["bottom"].set_visible(False)


def _iter_corners(histogram: Counter[int]) -> Iterable[tuple[int, int]]:
    """Yield the first and last (rank, count) of each positive count, for logarithmic axes."""
    rank = 0
    for count in sorted((count for count in histogram if count > 0), reverse=True):
        yield rank + 1, count
        rank += histogram[count]
        yield rank, count


def _draw_curves(panel: Any, rankings: Sequence[Ranking], unit: str) -> None:
    last_rank = max_count = 10
    for ranking, colour in zip(rankings, COLOURS, strict=False):
        corners = list(_iter_corners(ranking.histogram))
        ranks, counts = [rank for rank, _ in corners], [count for _, count in corners]
        panel.plot(ranks, counts, color=colour, marker="." if len(ranks) < 40 else "")
        last_rank, max_count = max([last_rank, *ranks]), max([max_count, *counts])
    panel.set(
        xlim=(0.8, 1.25 * last_rank), ylim=(0.8, 1.25 * max_count), xscale="log", yscale="log"
    )
    key = ", in each group's colour" * (len(rankings) > 1)
    panel.set(title=f"Rank and frequency\non logarithmic axes{key}", xlabel="rank", ylabel=unit)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_formatter(NullFormatter())
    panel.tick_params("x", labelrotation=30 if last_rank >= 10**6 else 0)
    panel.grid(color="0.9")


def _find_fonts(text: str, file_format: str) -> list[str]:
    """Return matplotlib's own font, and installed fonts for the characters that it lacks."""
    fonts, missing = [], set(map(ord, text))
    installed = sorted(font_manager.fontManager.ttflist, key=lambda f: f.name != "DejaVu Sans")
    for font in installed:
        if missing and not font.name.startswith("Last Resort"):  # That one draws only boxes.
            covered = missing.intersection(font_manager.get_font(font.fname).get_charmap())
            fonts += [font.name] * bool(covered)
            missing -= covered
    if missing and file_format == "png":
        raise Refused(
            f"No font on this machine has the character {chr(min(missing))!r}.",
            "Plot to an .svg file, or install a font that has it, such as one of the Noto fonts.",
            code="missing_font",
        )
    return [*fonts, "sans-serif"]
