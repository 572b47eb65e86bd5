"""Fits the estimator's constants to published training runs, and checks them on model sizes left out of the fit.

    .venv/bin/python bench/estimate_fit.py RUNS.csv            # the errors of the built-in constants
    .venv/bin/python bench/estimate_fit.py RUNS.csv --fit      # also refits, with each size left out in turn
    .venv/bin/python bench/estimate_fit.py RUNS.csv --fit --chart docs/images/accuracy.svg

docs/methods/accuracy.md describes the columns of RUNS.csv and the method. Fitted values go into
src/cost/kernel_time.cpp and src/estimate/constants.cpp.
"""

import argparse
import csv
import json
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import numpy.typing as npt
from estimate_chart import draw
from harness import ROOT

Row = dict[str, str]
Vector = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]

RUN_FIELDS = (
    "cluster gpu inter nodes dp tp pp micro_batch interleave zero recompute sequence_parallel batch seq attention "
    "grad_dtype"
)
# What is physically plausible. Every fit starts in the middle, and is drawn weakly towards it.
RANGES = {
    "matrix_efficiency": (0.7, 0.98),
    "matrix_reuse": (100, 4000),
    "attention_reuse": (20, 1000),
    "memory_efficiency": (0.3, 0.92),
    "kernel_seconds": (2e-6, 10e-6),
    "operator_host_seconds": (8e-6, 100e-6),
    "collective_host_seconds": (30e-6, 600e-6),
    "step_host_seconds": (1e-3, 15e-3),
    "contention": (0.05, 1),
    "link_share": (0.4, 1),
    "network_share": (0.25, 1),
    "replica_spread": (0.002, 0.05),
    "cache_share": (0.02, 1),
    "gather_cache_share": (0.05, 2),
    "workspace_bytes": (1e8, 4e9),
}
LOW, HIGH = np.log(np.array(list(RANGES.values()))).T
# Errors beyond this share count less and less, so that a run that went wrong cannot drag the fit.
OUTLIER_SCALE = 0.08
PRIOR_WEIGHT = 2e-6
NO_DROPOUT = {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}
QUICK_LAYER_SECONDS = 0.015


def config_of(row: Row) -> dict[str, object]:
    if row["family"] == "gpt2":
        names = {"n_layer": "layers", "n_embd": "hidden", "n_head": "heads", "n_inner": "ffn", "n_positions": "seq"}
    else:
        names = {
            "num_hidden_layers": "layers",
            "hidden_size": "hidden",
            "num_attention_heads": "heads",
            "num_key_value_heads": "kv_heads",
            "intermediate_size": "ffn",
        }
    sizes = {name: int(row[column]) for name, column in (names | {"vocab_size": "vocab"}).items()}
    return {"model_type": row["family"], "tie_word_embeddings": row["tied"] == "1", **sizes}


class Model:
    """The estimator, holding every run ready to be priced."""

    def __init__(self, process: subprocess.Popen[str], rows: list[Row]) -> None:
        self.process = process
        for row in rows:
            self.add(row, "fp32", config_of(row))
        words = self.ask("constants")
        if words[::2] != list(RANGES):
            raise SystemExit(f"the estimator's constants are {words[::2]}, not those of RANGES")
        self.built_in = np.array(words[1::2], dtype=float)

    def ask(self, *words: object) -> list[str]:
        assert self.process.stdin
        assert self.process.stdout
        print(*words, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"the estimator stopped at: {words}")
        return answer.split()

    def add(self, row: Row, loss_dtype: str, config: dict[str, object]) -> None:
        self.ask("run", *(row[field] for field in RUN_FIELDS.split()), loss_dtype, json.dumps(config))

    def price(self, constants: Vector) -> Vector:
        """A row of seconds and a row of GiB."""
        figures = np.array(self.ask("price", *constants), dtype=float)
        return np.array([figures[::3], figures[1::3] / 2**30])

    def fits(self) -> list[bool]:
        return [word == "1" for word in self.ask("price", *self.built_in)[2::3]]


def constants_at(point: Vector) -> Vector:
    """Maps any point into the ranges."""
    constants: Vector = np.exp(LOW + (HIGH - LOW) / (1 + np.exp(-point)))
    return constants


def fit(model: Model, rows: list[Row], used: Mask) -> Vector:
    """Levenberg-Marquardt on log ratios under a Cauchy loss. Each source weighs the same, however many runs it has."""
    counts = Counter(row["source"] for row, use in zip(rows, used, strict=True) if use)
    weights = np.array([use / max(counts[row["source"]], 1) for row, use in zip(rows, used, strict=True)])
    weights = np.concatenate([weights, weights])
    measured = np.concatenate([column(rows, "step_s"), column(rows, "memory_gb")])

    def residuals(point: Vector) -> Vector:
        return np.nan_to_num(np.log(model.price(constants_at(point)).ravel() / measured))

    def loss(point: Vector, errors: Vector) -> float:
        return float(
            OUTLIER_SCALE**2 * weights @ np.log1p((errors / OUTLIER_SCALE) ** 2) + PRIOR_WEIGHT * point @ point
        )

    identity, nudge, damping = np.eye(len(RANGES)), 1e-3, 1e-3
    point = np.zeros(len(RANGES))
    errors = residuals(point)
    for _ in range(40):
        slopes = np.array([(residuals(point + nudge * axis) - errors) / nudge for axis in identity])
        weighted = slopes * weights / (1 + (errors / OUTLIER_SCALE) ** 2)
        before = loss(point, errors)
        while damping < 1:
            curvature = weighted @ slopes.T + (PRIOR_WEIGHT + damping) * identity
            trial = point - np.linalg.solve(curvature, weighted @ errors + PRIOR_WEIGHT * point)
            if loss(trial, trial_errors := residuals(trial)) < before:
                point, errors, damping = trial, trial_errors, damping / 4
                break
            damping *= 4
        if loss(point, errors) > before * (1 - 2e-4):
            break
    return constants_at(point)


def column(rows: list[Row], name: str) -> Vector:
    return np.array([float(row[name] or "nan") for row in rows])


def size_of(row: Row) -> str:
    return f"{row['layers']} x {row['hidden']}"


def regrets(rows: list[Row], seconds: Vector) -> list[float]:
    """For each model and cluster that was run in several layouts: how much slower the predicted winner really was."""
    races = defaultdict(list)
    for row, predicted in zip(rows, seconds, strict=True):
        key = tuple(row[name] for name in ("source", "layers", "hidden", "gpu", "nodes", "seq", "batch"))
        races[key].append((predicted, float(row["step_s"])))
    return [min(race)[1] / min(real for _, real in race) - 1 for race in races.values() if len(race) > 2]


def summary(errors: Vector) -> str:
    size = np.abs(errors)
    figures = np.mean(size), np.median(size), np.quantile(size, 0.9), np.max(size), np.median(errors)
    return "mean {:.1%}, median {:.1%}, nine in ten {:.1%}, worst {:.1%}, bias {:+.1%}".format(*figures)


def report(title: str, rows: list[Row], predicted: Vector) -> None:
    print(f"\n{title}")
    seconds, gib = predicted
    errors = seconds / column(rows, "step_s") - 1
    sources = np.array([row["source"] for row in rows])
    sizes = np.array([size_of(row) for row in rows])
    print(f"  all {len(rows)} runs: {summary(errors)}")
    for source in dict.fromkeys(sources):
        own = sources == source
        print(f"  {source}, {own.sum()} runs: {summary(errors[own])}")
        for size in dict.fromkeys(sizes[own]):
            print(f"    {size:>12}, {(own & (sizes == size)).sum():3} runs: {summary(errors[own & (sizes == size)])}")
    if found := regrets(rows, seconds):
        print(f"  regret in {len(found)} races: median {np.median(found):.1%};", *(f"{each:.1%}" for each in found))
    errors = gib / column(rows, "memory_gb") - 1
    if (known := ~np.isnan(errors)).any():
        print(f"  peak memory, {known.sum()} runs: {summary(errors[known])}")
        for size in dict.fromkeys(sizes[known]):
            print(f"    {size:>12}: {summary(errors[known & (sizes == size)])}")


def report_too_large(model: Model, rows: list[Row]) -> None:
    """Adds runs to the model, so it comes last."""
    refused = [row for row, fits in zip(rows, model.fits(), strict=True) if not fits]
    for row in refused:
        model.add(row, "bf16", config_of(row) | NO_DROPOUT)
    still = [row for row, fits in zip(refused, model.fits()[len(rows) :], strict=True) if not fits]
    print("\nRuns that are predicted not to fit:", dict(Counter(row["source"] for row in refused)))
    print("  with no dropout and the loss in bf16:", dict(Counter(row["source"] for row in still)))


def report_misses(rows: list[Row], seconds: Vector) -> None:
    measured = column(rows, "step_s")
    missed = measured > 1.5 * seconds
    tp, pp = column(rows, "tp"), column(rows, "pp")
    mixed = (tp > 1) & (pp > 1) & (column(rows, "nodes") > 1)
    # How often a device takes a micro-batch through a layer and back.
    passes = column(rows, "layers") / pp * column(rows, "batch") / column(rows, "dp") / column(rows, "micro_batch")
    quick = seconds / passes < QUICK_LAYER_SECONDS
    print(f"\n{missed.sum()} runs took over 1.5 times their prediction. With tp, pp and nodes above 1:")
    for name, own in (("under", mixed & quick), ("over", mixed & ~quick)):
        print(f"  {(missed & own).sum()} of {own.sum()} predicted {name} {1e3 * QUICK_LAYER_SECONDS:g} ms a layer")
    for ways in np.unique(tp[missed & mixed]):
        took = 1e3 * (measured / passes)[missed & mixed & (tp == ways)]
        print(f"  at tp {ways:g}, {len(took)} misses took a median of {np.median(took):.0f} ms a layer")


def report_worst(rows: list[Row], seconds: Vector) -> None:
    errors = seconds / column(rows, "step_s") - 1
    order = np.argsort(-np.abs(np.log1p(errors)))
    print("The worst of each source")
    for source in dict.fromkeys(row["source"] for row in rows):
        for index in [index for index in order if rows[index]["source"] == source][:3]:
            row = rows[index]
            names = ("gpu", "nodes", "seq", "dp", "tp", "pp", "micro_batch", "zero", "recompute")
            settings = " ".join(f"{name}={row[name]}" for name in names)
            print(f"  {source} {size_of(row)} {settings}: {seconds[index]:.3g} s for {row['step_s']} s")


def left_out(model: Model, rows: list[Row]) -> Vector:
    """Each run's prediction, by constants fitted without any run of its hidden size, from whichever source."""
    hidden = column(rows, "hidden")
    found = np.zeros((2, len(rows)))
    folds = []
    for size in np.unique(hidden):
        folds.append(fit(model, rows, hidden != size))
        found[:, hidden == size] = model.price(folds[-1])[:, hidden == size]
    print(f"\nConstants fitted to all runs, and their range over {len(folds)} fits with a size left out")
    whole = fit(model, rows, np.full(len(rows), True))
    for name, value, values in zip(RANGES, whole, np.array(folds).T, strict=True):
        print(f"  .{name} = {value:.3g},  {values.min():.3g} to {values.max():.3g}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--chart", type=Path, help="draw predicted against measured")
    arguments = parser.parse_args()
    with arguments.runs.open(encoding="utf-8-sig") as lines:
        rows = list(csv.DictReader(lines))
    subprocess.run(["cmake", "--build", "--preset", "dev", "--target", "estimate_runs"], cwd=ROOT, check=True)

    program = ROOT / "build/bin/estimate_runs"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        model = Model(process, rows)
        predicted = model.price(model.built_in)
        report("With the built-in constants", rows, predicted)
        if arguments.fit:
            predicted = left_out(model, rows)
            report("With each size left out of the fit", rows, predicted)
        report_too_large(model, rows)
    seconds, gib = predicted
    report_misses(rows, seconds)
    report_worst(rows, seconds)
    if arguments.chart:
        sources = [row["source"] for row in rows]
        arguments.chart.write_text(draw(sources, (column(rows, "step_s"), seconds), (column(rows, "memory_gb"), gib)))


if __name__ == "__main__":
    main()
