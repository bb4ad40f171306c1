"""A panel of bars for each result. Each has its own scale, which begins at zero."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report.tables import figure

COLUMNS = 2
OURS, INK, FAINT = "#2563eb", "#1f2937", "#6b7280"
PEERS = {"DBOS": "#f59e0b", "Celery chain": "#10b981", "Restate": "#a855f7", "Floor": "#b6bcc6"}
STYLE = {"font.size": 9, "text.color": INK, "svg.hashsalt": "the same ids each time"}
# In the height of one bar.
HEADING = 3.2
INCHES_A_BAR = 0.24


def draw(results, setting, path):
    results = [result for result in results if _is_headline(result)] or results
    rows = [results[at : at + COLUMNS] for at in range(0, len(results), COLUMNS)]
    bars = [max(len(result.series) for result in row) for row in rows]
    height = INCHES_A_BAR * (sum(bars) + HEADING * len(rows)) + 0.6
    with matplotlib.rc_context(STYLE):
        page = Figure(figsize=(12, height), layout="constrained")
        page.get_layout_engine().set(w_pad=0.25, h_pad=0.16)
        grid = page.add_gridspec(len(rows), COLUMNS, height_ratios=bars)
        for number, result in enumerate(results):
            row, column = divmod(number, COLUMNS)
            _panel(page.add_subplot(grid[row, column]), result, bars[row])
        caption = f"Bars are medians, and lines the range.\n{setting}"
        page.supxlabel(caption, fontsize=8, color=FAINT)
        page.savefig(path, dpi=150, bbox_inches="tight", pad_inches=0.25)


def _is_headline(result):
    """A target, and few enough bars to take in at a glance."""
    return result.targets and len(result.series) <= 5


def _panel(axes, result, room):
    longest = max(max(series.values) for series in result.series)
    for place, series in enumerate(result.series):
        low, high = min(series.values), max(series.values)
        axes.barh(place, series.median, height=0.72, color=_colour(series.name))
        axes.plot([low, high], [place, place], color=INK, linewidth=0.9)
        label = {"ha": "right", "va": "center_baseline", "fontweight": "bold"}
        axes.text(-0.02 * longest, place, figure(series.median), **label)
    axes.set_yticks(range(len(result.series)), [series.name for series in result.series])
    axes.set(xlim=(0, longest), ylim=(room - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0, pad=46, labelcolor=INK)
    axes.spines[:].set_visible(False)
    better = "higher" if result.unit.endswith("a second") else "lower"
    axes.set_title(result.title, loc="left", fontsize=10, fontweight="bold", pad=17)
    axes.annotate(
        f"{result.unit}; {better} is better",
        (0, 1),
        xytext=(0, 4),
        xycoords="axes fraction",
        textcoords="offset points",
        color=FAINT,
    )


def _colour(name):
    return next((colour for peer, colour in PEERS.items() if name.startswith(peer)), OURS)
