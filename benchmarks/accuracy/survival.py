"""Times to an event: coverage, agreement with lifelines, patients' effects and speed."""

import numpy as np

from benchmarks import survival_studies
from benchmarks.accuracy import Section, Target, on_every_core, reporting_seeds
from benchmarks.pages import plus_minus, signed, table
from benchmarks.store import column

STUDIES = 200
_PEER_STUDIES = 20  # a comparison on the same rows is far less noisy than a share that covers


def _coverage(count: int, large: int) -> Section:
    rows, targets = [], []
    for world in ("crossing", "competing"):
        for size, studies in ((200, count), (2000, large)):
            axes = {"world": [world], "rows": [size], "seed": reporting_seeds(studies)}
            runs = on_every_core("survival", survival_studies.coverage, **axes)
            line, label = [f"`{world}`", f"3 × {size:,}", studies], f"{world} at 3 × {size}"
            for key, name in (("risk", "risk difference"), ("mean", "restricted mean")):
                errors, std_errors, held = (
                    np.array(column(column(runs, key), each), float)
                    for each in ("error", "std_error", "held")
                )
                bias, width = (
                    errors.mean() / std_errors.mean(),
                    std_errors.mean() / errors.std(ddof=1),
                )
                line += [f"{signed(bias)}; {width:.2f}; {held.mean():.1%}"]
                targets += [Target(f"{label}, {name}'s bias in standard errors", bias, -0.25, 0.25)]
                targets += [Target(f"{label}, {name}'s coverage", held.mean(), 0.93, 0.97)]
            band, points, intervals = (
                np.mean(column(runs, k)) for k in ("band", "points", "intervals")
            )
            rows.append([*line, f"{points:.1%}", f"{band:.1%}", f"{intervals:.0f}"])
            targets.append(Target(f"{label}, the band's coverage", band, low=0.92))
    header = ["World", "Rows", "Studies", "Risk difference", "Restricted mean"]
    return Section({"survival": table([*header, "Points", "Band", "Intervals"], rows)}, targets)


def _agreement() -> Section:
    seeds, half = reporting_seeds(_PEER_STUDIES), reporting_seeds(_PEER_STUDIES // 2)
    measure = survival_studies.beside_binary
    same = on_every_core("survival-binary", measure, world=["uncensored"], rows=[700], seed=seeds)
    gaps = np.abs(column(same, "gap"))
    distance = f"{gaps.mean():.2f} standard errors on average, and {gaps.max():.2f} at most"
    rows = [["No censoring: the estimate, against the binary outcome's", len(same), distance]]
    targets = [
        Target("no censoring, largest distance from the binary estimate", gaps.max(), high=0.25)
    ]
    for rate, peer in ((0.0, "Kaplan–Meier"), (0.25, "Aalen–Johansen")):
        measure = survival_studies.beside_life_tables
        runs = on_every_core("survival-trial", measure, competing=[rate], seed=half)
        crude, adjusted, ratio = (
            np.abs(column(runs, k)).max() for k in ("crude", "adjusted", "ratio")
        )
        inside = sum(column(runs, "inside"))
        distance = (
            f"crude {crude:.4f} and adjusted {adjusted:.3f} at most; inside the band in {inside}"
        )
        rows += [[f"A trial: the curves, against {peer}", len(runs), distance]]
        rows += [
            [
                "The same: the hazard ratio, against Cox's",
                len(runs),
                f"{ratio:.2f} standard errors at most",
            ]
        ]
        targets += [Target(f"{peer}'s curves inside the band", inside / len(runs), low=0.9)]
        # Adjusting a trial for strong covariates moves an estimate by up to half a standard error.
        targets += [Target(f"distance from Cox's ratio, beside {peer}", ratio, high=1.5)]
    for world in ("crossing", "competing"):
        axes = {"world": [world], "rows": [2000], "seed": reporting_seeds(3)}
        runs = on_every_core("survival-binary", survival_studies.beside_binary, **axes)
        ratio = sum(column(runs, "seconds")) / sum(column(runs, "binary_seconds"))
        rows += [
            [
                f"`{world}`, 3 × 2,000: the time, against a binary outcome's",
                len(runs),
                f"{ratio:.1f} times",
            ]
        ]
        targets += [Target(f"{world}, time over a binary outcome's", ratio, high=3)]
    return Section(
        {"survival-peers": table(["Comparison", "Studies", "Difference"], rows)}, targets
    )


def _patients() -> Section:
    rows, targets = [], []
    for world, most in (("linear", 1.2), ("curved", 1.0)):
        axes = {"world": [world], "rows": [700], "seed": reporting_seeds(_PEER_STUDIES)}
        runs = on_every_core("survival-cox", survival_studies.beside_cox, **axes)
        ours, cox, held = (column(runs, key) for key in ("pehe", "cox", "patients"))
        ratio = sum(ours) / sum(cox)
        errors = plus_minus(ours, 3), plus_minus(cox, 3)
        rows.append([f"`{world}`", len(runs), *errors, f"{ratio:.2f}", f"{np.mean(held):.0%}"])
        targets.append(Target(f"{world}, √PEHE over Cox's", ratio, high=most))
    header = ["World", "Studies", "√PEHE", "Pooled Cox", "Ratio", "Patients' intervals cover"]
    return Section({"survival-patients": table(header, rows)}, targets)


def _stroke() -> Section:
    seeds = [None, *reporting_seeds(1)]
    trial, confounded = on_every_core("survival-stroke", survival_studies.stroke, seed=seeds)
    answer, peer = trial["kaplan_meier"], trial["peer_std_error"]
    rows = [["Kaplan–Meier, pooled", "", f"{answer:+.4f} ± {peer:.4f}".replace("-", "−")]]
    for name, run in (("The trial", trial), ("Confounded", confounded)):
        cells = f"{run['crude']:+.4f}", f"{run['estimate']:+.4f} ± {run['std_error']:.4f}"
        rows.append([f"{name}, {run['rows']:,} patients", *(c.replace("-", "−") for c in cells)])
    targets = [
        Target("stroke, distance from Kaplan–Meier", abs(trial["estimate"] - answer), high=0.005),
        Target("stroke, width over Kaplan–Meier's", trial["std_error"] / peer, high=1),
        Target(
            "stroke confounded, the trial's answer",
            answer,
            confounded["ci_low"],
            confounded["ci_high"],
        ),
    ]
    return Section({"survival-stroke": table(["Analysis", "Crude", "Estimate"], rows)}, targets)


def section(count: int = STUDIES, large: int | None = None) -> Section:
    """From `count` studies of each world, or so many `large` ones where they have 6,000 rows."""
    parts = [_stroke(), _agreement(), _patients(), _coverage(count, large or count)]
    blocks = {name: text for part in parts for name, text in part.blocks.items()}
    return Section(blocks, [target for part in parts for target in part.targets])
