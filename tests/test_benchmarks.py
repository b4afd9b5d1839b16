import json
import sys

import pytest

from benchmarks.gpu import Steps
from benchmarks.rows import Row, report
from benchmarks.table import rows_by_op


@pytest.mark.parametrize(
    ("ours", "stock", "speed_up", "expected"),
    [
        (2.0, 8.0, 4, ["4.00×", "4×", "met"]),
        (2.1, 8.0, 4, ["3.81×", "4×", "**missed**"]),
        (1.2, 2.0, 4, ["1.67×", "4× → 1,250 ms", "met"]),
        (1.3, 2.0, 4, ["1.54×", "4× → 1,250 ms", "**missed**"]),
        (1.2, 1.1, 1, ["0.92×", "1×", "**missed**"]),
    ],
)
def test_a_target_is_held_to_the_fastest_stock_way_and_the_floor(
    ours, stock, speed_up, expected, tmp_path
):
    facts = {
        **{"operations": 5, "operations_per_second": 5, "bytes_moved": 1, "bytes_per_second": 9},
        **{"targets": [[["slow", "fast"], speed_up]], "most_bytes": None, "peak_bytes": 0},
    }
    runs = [
        {
            "group": "work",
            "extra_info": facts | {"op": "op", "way": way},
            "stats": {"median": seconds},
        }
        for way, seconds in {"fastsod": ours, "slow": 2 * stock, "fast": stock}.items()
    ]
    results = tmp_path / "results.json"
    results.write_text(json.dumps({"benchmarks": runs}))
    (row,) = rows_by_op([results])["op"]
    assert row[-3:] == expected


def test_the_script_goes_on_past_a_failure_and_a_hang(tmp_path):
    steps = Steps(tmp_path, tmp_path, seconds=1000)
    steps.run("fails", [sys.executable, "-c", "raise SystemExit('the cause')"], share=1)
    steps.run("hangs", [sys.executable, "-c", "import signal; signal.pause()"], share=0.0005)
    steps.run("absent", ["no-such-program"], share=1)
    steps.run("works", [sys.executable, "-c", "print('done')"], share=1)
    assert [outcome[1] for outcome in steps.outcomes] == ["FAILED", "OUT OF TIME", "skipped", "ok"]
    assert steps.outcomes[0][3] == "the cause"


def test_a_report_replaces_its_own_rows_and_never_mixes_machines(tmp_path, monkeypatch, capsys):
    path = tmp_path / "results.json"
    monkeypatch.setattr("benchmarks.rows.machine", lambda: {"cpu": "one"})
    report("kept", [Row("alone", 1)], path)
    for theirs in (4, 3.9):
        report("replaced", [Row("work", 2, "s", "peer", theirs, target=2)], path)
    assert capsys.readouterr().out.splitlines()[1:] == [
        "work | 2.00 s | peer | 4.00 s | 2.00× | 2×, met",
        "work | 2.00 s | peer | 3.90 s | 1.95× | 2×, missed",
    ]
    sections = json.loads(stored := path.read_text())["sections"]
    assert [row.get("theirs") for rows in sections.values() for row in rows] == [None, 3.9]

    monkeypatch.setattr("benchmarks.rows.machine", lambda: {"cpu": "another"})
    with pytest.raises(SystemExit, match="from another machine"):
        report("kept", [], path)
    assert path.read_text() == stored
