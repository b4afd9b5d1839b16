"""Results for programs: JSON and CSV, at full precision."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fastsod.evaluation.results import Table
from fastsod.evaluation.tables import printable
from fastsod.metrics import SaliencyMetrics
from fastsod.score_rows import LEVELS
from fastsod.support.aliases import Record
from fastsod.support.files import json_text


def _scores(table: Table, method: str) -> Record:
    correlations = table.correlations.get(method, {})
    seen = {"trained_on": table.trained_on[method]} if method in table.trained_on else {}
    if method in table.run_counts:
        seen["runs"] = table.run_counts[method]
    spread = {f"std_{key}": value for key, value in table.deviations.get(method, {}).items()}
    return (
        table.scores[method]
        | spread
        | {f"r_{key}": value for key, value in correlations.items()}
        | seen
    )


def as_json(tables: Sequence[Table]) -> str:
    if len(tables) == len(tables[0].scores) == 1:
        (table,) = tables
        is_saliency = isinstance(next(iter(table.each_run.values())), SaliencyMetrics)
        scores = _scores(table, *table.scores)
        return json_text(scores if is_saliency else scores | {"protocol": table.protocol})
    return json_text(
        {
            table.dataset: {
                "protocol": table.protocol,
                "scores": {method: _scores(table, method) for method in table.scores},
                "leads": {key: [a._asdict() for a in own] for key, own in table.leads.items()},
                "notes": table.notes,
            }
            | ({"quoted": table.quoted} if table.quoted else {})
            for table in tables
        }
    )


def _inert(value: Any) -> Any:
    """A name that no spreadsheet will take for a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def _csv(records: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(columns)))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in records)
    return text.getvalue()


def as_csv(tables: Sequence[Table]) -> str:
    records = [
        {"dataset": table.dataset, "method": method, **_scores(table, method)}
        for table in tables
        for method in table.scores
    ]
    return _csv(records, (key for record in records for key in record))


def _image_records(table: Table, method: str) -> Iterator[Record]:
    metrics = table.metrics[method]
    columns = {key: values.tolist() for key, values in metrics.per_image().items()}
    columns |= table.extra_per_image.get(method, {})
    for index in metrics.counted().nonzero()[0]:
        names = {"dataset": table.dataset, "method": method}
        scores = {key: values[index] for key, values in columns.items()}
        yield {**names, "image": table.job.truths[index].name, **scores}


def as_per_image_csv(tables: Sequence[Table]) -> str:
    pairs = [(table, method) for table in tables if not table.is_part for method in table.scores]
    columns = (key for pair in pairs for key in next(_image_records(*pair)))
    return _csv((record for pair in pairs for record in _image_records(*pair)), columns)


def as_curves_csv(tables: Sequence[Table]) -> str:
    records = []
    for table in tables:
        for method in table.metrics:
            curves = {key: values.tolist() for key, values in table.curves(method).items()}
            records += [
                {"dataset": table.dataset, "method": method, "threshold": LEVELS - 1 - point}
                | {key: values[point] for key, values in curves.items()}
                for point in range(LEVELS)
            ]
    return _csv(records, records[0])
