"""Scores as text."""

from fastsod.metrics.accumulator import SaliencyMetrics

HEADINGS = {
    "s": "S",
    "mae": "MAE",
    "max_f": "max F",
    "mean_f": "mean F",
    "adp_f": "adaptive F",
    "weighted_f": "weighted F",
    "max_e": "max E",
    "mean_e": "mean E",
    "adp_e": "adaptive E",
}


def format_scores(metrics: SaliencyMetrics) -> str:
    """A two-line table, and notes on unusual masks."""
    scores = metrics.compute()
    cells = {"images": str(scores["count"])}
    cells |= {
        heading: f"{scores[name]:.4f}" for name, heading in HEADINGS.items() if name in scores
    }
    widths = [max(len(heading), len(value)) for heading, value in cells.items()]
    lines = ["  ".join(map(str.rjust, texts, widths)) for texts in (cells.keys(), cells.values())]
    if metrics.empty_masks:
        lines.append(
            f"Empty masks: {metrics.empty_masks}. They score F = 0 and stay in the averages."
        )
    if metrics.grey_masks:
        lines.append(f"Masks with grey levels: {metrics.grey_masks}. They are salient above 128.")
    return "\n".join(lines)
