"""Generates the tables of the README and the manual from the scores in benchmarks/metrics.

    python benchmarks/tables.py collect NAME SWEEP_DIR    # adds its scores to metrics/NAME.csv
    python benchmarks/tables.py write                     # rewrites the tables
    python benchmarks/tables.py check                     # fails if one is out of date

A table is delimited by the lines `<!-- name -->` and `<!-- end -->`.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
METRICS = ROOT / "benchmarks/metrics"
PAGES = [
    ROOT / "README.md",
    ROOT / "docs/results.md",
    ROOT / "docs/bins.md",
    ROOT / "docs/encoders.md",
    ROOT / "docs/methods/source_free.md",
]
METHOD_TITLES = {
    "source_only": "Source only",
    "dann": "DANN",
    "pointdan": "PointDAN",
    "rotation": "Rotation",
    "rs": "RS",
    "resort": "Resort",
    "defrec": "DefRec",
    "defrec_pcm": "DefRec with PCM",
    "gast": "GAST",
    "metasets": "MetaSets",
    "learnable": "Learnable task",
    "learnable_uncropped": "Learnable task, without cropping",
    "glrv": "GLRV",
    "recommended": "Recommended",
    "default": "Default",
    "supervised": "Trained on target labels",
}
MAIN_METHODS = ["source_only", "learnable", "glrv", "recommended", "default", "supervised"]


def collect_metrics(name: str, sweep: Path) -> None:
    rows = []
    for path in sorted(sweep.glob("*/*/seed*/metrics.json")):
        method, pair, seed = path.relative_to(sweep).parts[:3]
        metrics = json.loads(path.read_text())
        split = [name for name in metrics if name.startswith("target")][-1]
        run = {"method": method, "pair": pair.replace("_to_", " to "), "seed": seed[len("seed") :]}
        validations = [name for name in ("source_val", "simulated_val") if name in metrics]
        source = {name: next(iter(metrics[name].values())) for name in validations}
        rows.append({**run, "seed": int(run["seed"]), "split": split, **metrics[split], **source})
    existing_tables = [read_metrics(name)] if (METRICS / f"{name}.csv").exists() else []
    keys = ["method", "pair", "seed"]
    table = pd.concat([*existing_tables, pd.DataFrame(rows)]).drop_duplicates(keys, keep="last")
    table.sort_values(keys).round(2).to_csv(METRICS / f"{name}.csv", index=False)


def read_metrics(name: str) -> pd.DataFrame:
    return pd.read_csv(METRICS / f"{name}.csv")


def order_by_method(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its rows in the order of `METHOD_TITLES`, and renamed to the titles."""
    ordered = table.loc[[method for method in METHOD_TITLES if method in table.index]]
    return ordered.rename(index=METHOD_TITLES).rename_axis("Method")


def build_classification_table(name: str) -> pd.DataFrame:
    columns = {
        "source_val": "Source validation",
        "simulated_val": "Simulated validation",
        "accuracy": "Target accuracy",
        "balanced_accuracy": "Target balanced accuracy",
    }
    return order_by_method(
        read_metrics(name).groupby("method").mean(numeric_only=True).filter(columns)
    ).rename(columns=columns)


def build_pair_table(name: str, score: str) -> pd.DataFrame:
    return order_by_method(read_metrics(name).pivot_table(score, "method", "pair")).T.rename_axis(
        "Pair"
    )


def build_humans_table() -> pd.DataFrame:
    """Return mIoU per pair. The oracle is independent of the source, and is stored per target."""
    table = build_pair_table("humans", "miou")
    oracle_scores = read_metrics("humans_supervised").set_index("pair")["miou"]
    oracle_scores.index = [pair.split(" to ")[1] for pair in oracle_scores.index]
    table[METHOD_TITLES["supervised"]] = [
        oracle_scores[pair.split(" to ")[1]] for pair in table.index
    ]
    table.loc["Mean"] = table.mean()
    return table


def build_robustness_table() -> pd.DataFrame:
    columns = {"Furniture: accuracy": "classes", "Adobe to faust: mIoU": "parts"}
    scores = {
        title: read_metrics(f"robustness_{task}").set_index("added")["score"]
        for title, task in columns.items()
    }
    return pd.DataFrame(scores).rename_axis("Added to each test cloud")


def build_bins_table() -> pd.DataFrame:
    columns = {
        "accuracy": "Accuracy",
        "auroc": "AUROC",
        "known_kept": "Known objects accepted",
        "foreign_rejected": "OOD objects rejected",
    }
    return (
        read_metrics("bins")
        .set_index("pair")
        .rename_axis("Data")[list(columns)]
        .rename(columns=columns)
    )


def build_poses_table(pair: str | None = None) -> pd.DataFrame:
    """Return the open-set scores of the data set `pair`, or of the simulated ones by default."""
    columns = {
        "known_correct": "Known objects correct",
        "unknown_rejected": "OOD objects rejected",
        "pose_recall": "Pose recall",
    }
    table = read_metrics("poses")
    if pair:
        table = table[table["pair"] == pair].set_index("method")
    else:
        table = table[table["pair"] != "tabletop"].drop(columns="pose_recall")
        table = table.set_index(table["pair"] + ": " + table["method"])
    return table.filter(list(columns)).rename_axis("Method").rename(columns=columns)


def build_subsets_table() -> pd.DataFrame:
    runs = read_metrics("kinect_subsets").set_index(["method", "classes"])
    columns = {
        f"{title}: {score.replace('_', ' ')}": runs.loc[method, score]
        for score in ("accuracy", "balanced_accuracy")
        for method, title in (("no_self_training", "No self-training"), ("default", "Default"))
    }
    return pd.DataFrame(columns).rename_axis("Classes in the target")


def build_source_free_table(score: str) -> pd.DataFrame:
    titles = {"none": "Not adapted", "adabn": "AdaBN", "shot": "SHOT", "default": "Default"}
    runs = read_metrics("source_free")
    runs["Checkpoint and pair"] = runs["checkpoint"].map(METHOD_TITLES) + ", " + runs["pair"]
    table = runs.pivot_table(score, "Checkpoint and pair", "method", sort=False)
    return table.filter(list(titles)).rename(columns=titles)


def read_label_runs(name: str) -> pd.DataFrame:
    """Return the runs in `name`, with the selection method and the label count as columns."""
    table = read_metrics(name)
    table[["choice", "Labels"]] = table["method"].str.split("_", expand=True)
    return table.astype({"Labels": int})


def build_kinect_labels_table() -> pd.DataFrame:
    scores = ["accuracy", "balanced_accuracy"]
    table = read_label_runs("labels_kinect").pivot_table(scores, "Labels", "choice")
    table = table.swaplevel(axis=1).sort_index(axis=1)
    table.columns = [
        f"{choice.title()}: {score.replace('_', ' ')}" for choice, score in table.columns
    ]
    return table


def build_estimates_table() -> pd.DataFrame:
    table = read_metrics("estimates").drop(columns=["method", "pair"])
    errors = table.drop(columns="True accuracy").sub(table["True accuracy"], axis=0).abs()
    return pd.DataFrame({"Mean error": errors.mean(), "Largest error": errors.max()}).rename_axis(
        "Estimate"
    )


def build_encoder_table(pair: str) -> pd.DataFrame:
    """Return each encoder's scores and CPU times on the data set `pair`, averaged over seeds."""
    columns = {
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "step_ms": "Training step, ms",
    }
    runs = read_metrics("encoders")
    table = runs[runs["pair"] == pair].groupby("method", sort=False)[list(columns)].mean()
    return table.rename_axis("Encoder").rename(columns=columns)


def build_headline_table() -> pd.DataFrame:
    kinect, lidar = (
        build_classification_table("kinect"),
        build_pair_table("lidar_units", "balanced_accuracy"),
    )
    rows = {
        "CAD models to Kinect views: accuracy": kinect["Target accuracy"],
        "The same: balanced accuracy": kinect["Target balanced accuracy"],
        "Aerial to street LiDAR: balanced accuracy": lidar.loc["air to street"],
        "Street to aerial LiDAR: balanced accuracy": lidar.loc["street to air"],
    }
    table = pd.DataFrame(rows).T[[METHOD_TITLES[method] for method in MAIN_METHODS]]
    return table.rename_axis("Real scans, one seed")


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "headline": build_headline_table,
    "kinect": lambda: build_classification_table("kinect"),
    "kinect_subsets": build_subsets_table,
    "encoders_kinect": lambda: build_encoder_table("modelnet to kinect"),
    "full_size": lambda: build_classification_table("full_size"),
    "full_size_recipe": lambda: build_classification_table("full_size_recipe"),
    "lidar": lambda: build_pair_table("lidar", "balanced_accuracy"),
    "lidar_units": lambda: build_pair_table("lidar_units", "balanced_accuracy"),
    "sweethome": lambda: build_classification_table("sweethome"),
    "bins": build_bins_table,
    "tabletop": lambda: build_poses_table("tabletop"),
    "simulated_poses": build_poses_table,
    "ood": lambda: build_pair_table("foreign", "auroc"),
    "labels_kinect": build_kinect_labels_table,
    "labels_lidar": lambda: read_label_runs("labels_lidar").pivot_table(
        "balanced_accuracy", "Labels", "pair"
    ),
    "labels_humans": lambda: (
        read_metrics("labels_humans")
        .pivot_table("miou", "pair", "method")
        .rename_axis("Pair")
        .set_axis(["No labels", "Two bodies"], axis=1)
    ),
    "estimates": build_estimates_table,
    "furniture": lambda: build_classification_table("furniture"),
    "humans": build_humans_table,
    "part_targets": lambda: build_pair_table("part_targets", "miou"),
    "robustness": build_robustness_table,
    "source_free": lambda: build_source_free_table("accuracy"),
    "source_free_balanced": lambda: build_source_free_table("balanced_accuracy"),
}


def render_tables(page: str) -> str:
    def render_table(block: re.Match[str]) -> str:
        cells = TABLES[block[1]]().map(lambda score: "" if pd.isna(score) else f"{score:.1f}")
        markdown = cells.to_markdown(tablefmt="github", disable_numparse=True)
        return f"<!-- {block[1]} -->\n{markdown}\n<!-- end -->"

    return re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", render_table, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["collect", "write", "check"])
    parser.add_argument("name", nargs="?")
    parser.add_argument("sweep", nargs="?", type=Path)
    args = parser.parse_args()
    if args.action == "collect":
        collect_metrics(args.name, args.sweep)
        return
    for path in PAGES:
        page = path.read_text(encoding="utf-8")
        if args.action == "write":
            path.write_text(render_tables(page), encoding="utf-8")
        elif page != render_tables(page):
            sys.exit(f"{path.name} is out of date: run `python benchmarks/tables.py write`.")


if __name__ == "__main__":
    main()
