"""The tables and the plot of docs/privacy.md."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from benchmarks import privacy_audit
from benchmarks.pages import DOCS, fill, table
from benchmarks.privacy_worlds import stroke_study
from benchmarks.store import Figures
from causalrff.server.pipeline.private.notes import split

Groups = dict[tuple[str, float], dict[str, list]]


def _grouped(cases: list[Figures]) -> Groups:
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for case in cases:
        for key, value in case.items():
            groups[case["name"], case["epsilon"]][key] += value if type(value) is list else [value]
    return groups


def _signed(value: float, digits: int) -> str:
    return f"{value:+.{digits}f}".replace("-", "−")


def _rms(values: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def worlds_table(worlds: Groups) -> str:
    header = ["World", "ε", "Runs", "Bias", "Error", "Half-width", "Covers", "Sites", "Others"]
    rows = [
        [
            *(name, f"{epsilon:g}", len(found["error"]), _signed(np.mean(found["error"]), 3)),
            *(f"{_rms(found['error']):.3f}", f"{np.mean(found['half_width']):.3f}"),
            f"{np.mean(found['covered']):.1%}",
            *(f"{np.mean(found[key]):.0%}" for key in ("sites", "others", "patients")),
            f"{np.mean(found['patient_error']):.2f}",
        ]
        for (name, epsilon), found in worlds.items()
    ]
    return table([*header, "Patients", "√PEHE"], rows)


def stroke_table(stroke: Groups, plain: Figures) -> str:
    rows = [["Trial", "none", 1, _signed(plain["estimate"], 4), "", "1.00", ""]]
    for (name, epsilon), found in stroke.items():
        gap, crude = (
            np.abs(np.subtract(found[k], plain["estimate"])) for k in ("estimate", "crude")
        )
        removed = f"{1 - gap.mean() / crude.mean():.1%} of {crude.mean():.3f}"
        rows.append(
            [
                *(
                    name.capitalize(),
                    f"{epsilon:g}",
                    len(gap),
                    _signed(np.mean(found["estimate"]), 4),
                ),
                *(f"{gap.mean():.4f}", f"{np.mean(found['half_width']) / plain['half_width']:.2f}"),
                removed if name == "confounded" else "",
            ]
        )
    header = ["Patients", "ε", "Runs", "Mean estimate", "Mean distance", "Width", "Bias removed"]
    return table(header, rows)


def audit_table(audits: list[Figures]) -> str:
    rows = [
        ["As shipped" if each["factor"] == 1 else "Noise halved", f"{privacy_audit.EPSILON:g}"]
        + [f"{each[key]:.1f}" for key in ("seen", "epsilon")]
        for each in audits
    ]
    return table(["Build", "Stated ε", "Estimated ε", "Lower bound on ε"], rows)


def split_table() -> str:
    observed = stroke_study(1, None)
    plans = {
        "Stroke study": observed,
        "As a trial": stroke_study(1, 0.5),
        "Under `latent`": observed.model_copy(update={"confounding": "latent"}),
    }
    splits = [split(plan) for plan in plans.values()]
    rows = [[purpose, *(f"{each[purpose]:.0%}" for each in splits)] for purpose in splits[0]]
    return table(["Spent on", *plans], rows)


def plot(worlds: Groups, stroke: Groups, plain: Figures) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    trial, average, patient = figure.subplots(1, 3)

    def line(axes, groups: Groups, name: str, label: str, figure_of) -> None:
        points = [
            (epsilon, figure_of(found)) for (of, epsilon), found in groups.items() if of == name
        ]
        axes.plot(*zip(*points, strict=True), marker="o", label=label)

    def distance(found) -> float:
        return np.mean(np.abs(np.subtract(found["estimate"], plain["estimate"])))

    line(trial, stroke, "trial", "Half-width of the interval", lambda f: np.mean(f["half_width"]))
    line(trial, stroke, "trial", "Distance from the plain estimate", distance)
    trial.axhline(plain["half_width"], color="grey", linestyle=":", label="Plain half-width")
    for name in ("One family", "Proxies (latent)", "Three families"):
        line(average, worlds, name, name, lambda found: _rms(found["error"]))
        line(patient, worlds, name, name, lambda found: np.mean(found["patient_error"]))
    titles = "Stroke trial: risk difference", "Average effect: error", "Patients' effects: √PEHE"
    for axes, title in zip(figure.axes, titles, strict=True):
        room_for_legend = 0, 1.3 * axes.dataLim.ymax
        axes.set(title=title, xlabel="ε", xscale="log", ylim=room_for_legend)
        axes.set_xticks([0.3, 1, 3, 10], ["0.3", "1", "3", "10"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=9, loc="upper right")
    (DOCS / "images").mkdir(exist_ok=True)
    figure.savefig(DOCS / "images" / "privacy.png", dpi=110)


def write_page(worlds: list[Figures], stroke: list[Figures], audits: list[Figures]) -> None:
    plain, by_world, by_design = stroke[0], _grouped(worlds), _grouped(stroke[1:])
    blocks = {
        "split": split_table(),
        "worlds": worlds_table(by_world),
        "stroke": stroke_table(by_design, plain),
        "audit": audit_table(audits),
    }
    fill("privacy.md", blocks)
    plot(by_world, by_design, plain)
