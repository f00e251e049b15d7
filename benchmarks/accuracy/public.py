"""Against pooled peers, and against an experiment."""

import numpy as np

from benchmarks.accuracy import Section, Target, studies
from benchmarks.pages import plus_minus, table
from benchmarks.reference import DOUBLE_ML, FOREST, PEER_STUDIES, reference
from benchmarks.store import column
from benchmarks.studies import Summary

SPLITS = 20


def _against_peers() -> Section:
    lines: dict[str, list[str]] = {}
    for world in ("rules", "acic"):
        own = [
            run | {"error": run["estimate"] - run["truth"]} for run in studies(world, PEER_STUDIES)
        ]
        peers = {
            f"{p}, pooled": reference(p, world, column(own, "seed")) for p in (DOUBLE_ML, FOREST)
        }
        for method, runs in ({"**CausalRFF**": own} | peers).items():
            errors = plus_minus(np.abs(column(runs, "error")), 3)
            lines.setdefault(method, [method]).extend([errors, plus_minus(column(runs, "pehe"))])
    header = ["Method", "Rules: mean error", "√PEHE", "ACIC 2016: mean error", "√PEHE"]
    acic = Summary.of(studies("acic", PEER_STUDIES))
    targets = [
        Target("acic, mean error", acic.mean_error, high=0.05),
        Target("acic, √PEHE", acic.pehe, high=1.15),
        Target("acic, patients' coverage", acic.patients, low=0.9),
    ]
    return Section({"peers": table(header, lines.values())}, targets)


def _lalonde() -> Section:
    found = Summary.of(studies("lalonde", SPLITS))
    dollars = [f"${value:,.0f}" for value in (found.estimate, found.std_error, found.spread)]
    held = f"{round(found.coverage * found.studies)} of {found.studies}"
    header = ["Mean estimate", "Mean SE", "SD over splits", "Intervals that hold $1,794"]
    targets = [
        Target("lalonde, share of intervals that hold the experiment's", found.coverage, low=1),
        Target("lalonde, standard deviation over splits", found.spread, high=300),
    ]
    return Section({"lalonde": table(header, [[*dollars, held]])}, targets)


def section() -> Section:
    parts = _against_peers(), _lalonde()
    blocks = {name: block for part in parts for name, block in part.blocks.items()}
    return Section(blocks, [target for part in parts for target in part.targets])
