"""The benchmark's command line."""

import argparse
import json
import sys
from typing import Any

import gpu_sync

from ._measure import compare
from ._rows import ROWS, Rig, Row


def _measure(rig: Rig, row: Row) -> dict[str, Any]:
    stock = row.stock(rig) if row.stock and not rig.device.is_simulated else None
    times = compare(rig.turns(row), row.ours(rig), stock)
    return {
        "name": row.name,
        "ours_us": times.ours,
        "baseline_us": times.stock,
        "baseline": row.baseline,
        "ratio": times.stock and times.stock / times.ours,
        "ours_p99_us": times.ours_p99,
    }


def _print(rows: list[dict[str, Any]]) -> None:
    def text(cell: object) -> str:
        return f"{cell:.3f}" if isinstance(cell, float) else str(cell or "-")

    lines = [list(rows[0]), *([text(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    sides = ["<" if key in ("name", "baseline") else ">" for key in rows[0]]
    for line in lines:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths)))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gpu_sync.bench",
        description="Times gpu_sync beside the stock way to do each job. A ratio above 1 is a "
        "gain. On a GPU it needs PyTorch, and some rows need CuPy or Triton. The simulator has "
        "no baselines, and its times say nothing of a GPU's.",
    )
    names = [row.name for row in ROWS]
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)} [default: all]")
    parser.add_argument("--json", action="store_true", help="print only a JSON object")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in names]:
        parser.error(f"no row is named {unknown[0]}. The rows are {', '.join(names)}")

    try:
        rig = Rig()
        usual = [row.name for row in ROWS if not (row.needs_gpu and rig.device.is_simulated)]
        chosen = [row for row in ROWS if row.name in (options.rows or usual)]
        if impossible := [row.name for row in chosen if row.name not in usual]:
            parser.error(f"{impossible[0]} needs a GPU")
        rows = [_measure(rig, row) for row in chosen]
    except (ImportError, gpu_sync.Error) as error:
        sys.exit(f"error: {error}")

    if options.json:
        print(json.dumps({"device": rig.device.name, "rows": rows}))
    else:
        print(rig.device.name, end="\n\n")
        _print(rows)


if __name__ == "__main__":
    main()
