"""Regenerate the published K80 scaling tables and plots, and set your results beside them.

python analysis/published_k80.py OUT [RESULTS...]
"""

import argparse
from pathlib import Path

import pandas as pd

import scaler

TABLES = sorted((Path(__file__).parent / "k80").glob("*.csv"))


def scaling_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Device counts across; `images/sec (efficiency)` in the cells, with * where recommended."""
    rows = rows[rows.status == "ok"]
    cells = [
        f"{row.mean:,.1f} ({row.efficiency:.0%}){' *' * row.recommended}"
        for row in rows.itertuples()
    ]
    # Any other setting that a user swept has to be in the index, or two rows would share a cell.
    settings = ["framework", "batch_size", *rows.columns[rows.columns.get_loc("unit") + 1 :]]
    settings += ["precision", "compile", "layout"]
    swept = [key for key in settings if rows.groupby("series")[key].nunique().max() > 1]
    index = ["series", "device", *swept, "strategy"]
    labelled = rows.assign(cell=cells, **{key: rows[key].map(str) for key in index})
    table = labelled.pivot(index=index, columns="gpu", values="cell")
    return table.fillna("").rename(index={"nan": "unknown"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the folder for the plots")
    parser.add_argument("results", nargs="*", help="your results folders, tables or logs")
    args = parser.parse_args()

    rows = scaler.load(*TABLES)
    if args.results:
        rows = pd.concat([rows, scaler.load(*args.results)], ignore_index=True)
        scaler.plot(*args.results, out=args.out / "yours")
    for table in TABLES:
        scaler.plot(table, out=args.out / table.stem)

    for model, group in rows.groupby("model", dropna=False):
        if (group.status == "ok").any():
            print(f"{model}: images/sec (efficiency); * is recommended")
            print(scaling_table(group).to_string(), end="\n\n")
    print("Machines and batches differ between series, so compare efficiency, not speed.")


if __name__ == "__main__":
    try:
        main()
    except scaler.UsageError as error:
        raise SystemExit(error) from None
