"""Measure the sections of docs/speed.md that are named, or all of them, and rewrite those."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.pages import fill, signed, table
from benchmarks.speed import claims, compute, network
from benchmarks.store import Figures, grid, measured

# Release 0.1.0 in `network.distance`. Counts and bytes do not depend on the machine.
RELEASE_ROUNDS = {"measured": 114, "latent": 425}
RELEASE_MB_SENT = {"measured": 2.4, "latent": 13.5}


def figures(measure: Any, scale: float, **axes: Any) -> list[Figures]:
    """What `measure` gives at a `scale`, for each combination of the `axes`."""
    path = Path(f"out/speed/{measure.__name__}.jsonl")
    return measured(path, measure, grid(scale=[scale], **axes))


def pooling(scale: float) -> str:
    rows = []
    axes = {"covariates": [20, 8], "outcome": ["continuous", "binary"]}
    for found in figures(compute.against_pooling, scale, **axes):
        ours, *peers = (found[name] for name in ("ours", "forest", "double_ml"))
        ratios = [f"{peer['seconds'] / ours['seconds']:.1f}" for peer in peers]
        errors = [f"{each['pehe']:.3f}" for each in (ours, *peers)]
        case = found["covariates"], found["outcome"]
        rows.append([*case, f"{ours['seconds']:.1f}", *ratios, *errors])
    header = ["Covariates", "Outcome", "Seconds", "Times as fast as the forest", "As DoubleML"]
    return table([*header, "√PEHE", "The forest's", "DoubleML's"], rows)


def round_trip(scale: float) -> str:
    keys = ("round_ms", "arithmetic_ms", "both_ms", "both_ratio", "one_ms", "one_ratio")
    rows = [
        [
            "ready" if found["ready"] else "computed",
            f"`{query}`",
            f"{found[query]['bytes']:,.0f}",
            *(f"{found[query][key]:.1f}" for key in keys),
        ]
        for found in figures(network.round_cost, scale, ready=[True, False])
        for query in ("tune", "fit")
    ]
    times = ["Round, ms", "Of it arithmetic, ms"]
    echoes = ["Echo with two, ms", "Ratio", "Echo with one, ms", "Ratio"]
    return table(["Sums", "Query", "A site's bytes, both ways", *times, *echoes], rows)


def latent(scale: float) -> str:
    worlds = [
        "Proxy world",
        "Three noise columns of 100 levels",
        "Two factors",
        "Two factors and the noise columns",
        "Binary outcome, ten confounders",
        "Confounder with a cut-off",
        "Missing outcomes",
    ]
    rows = [
        [f["world"], f["rounds"], f["dimension"], f"{f['estimate']:.3f} ({f['std_error']:.3f})"]
        for f in figures(network.latent_rounds, scale, world=worlds)
    ]
    return table(["World", "Rounds", "Dimension", "Effect (s.e.)"], rows)


def _growth(found: list[Figures], size: str, columns: dict[str, str]) -> str:
    small, large = found
    rows = [[f"{f[size] * f['scale']:,.0f}", *(f"{f[k]:.1f}" for k in columns)] for f in found]
    ratios = ["Ratio", *(f"{large[key] / small[key]:.1f}" for key in columns)]
    return table([size.title(), *columns.values()], [*rows, ratios])


def rows(scale: float) -> str:
    found = figures(compute.growing_rows, scale, rows=[10**6, 10**7])
    return _growth(found, "rows", {"seconds": "Seconds", "gib": "Peak GiB"})


def sites(scale: float) -> str:
    found = figures(compute.growing_sites, scale, sites=[100, 1000])
    return _growth(found, "sites", {"seconds": "Seconds", "gib": "Peak GiB", "mb": "Result, MB"})


def release(scale: float) -> str:
    (found,) = figures(compute.against_release, scale)
    ours, theirs = found["ours"]["seconds"], found["release"]["seconds"]
    row = [f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]
    return table(["Seconds, with masks", "Release 0.1.0, without", "Ratio"], [row])


def hospitals(scale: float) -> str:
    found = figures(compute.hospitals, scale, column=["COUNTRY", "HOSPNUM"])
    rows = [
        [
            f["sites"],
            f"{f['seconds']:.0f}",
            f"{f['gib']:.1f}",
            f"{f['estimate']:.4f} ({f['std_error']:.4f})".replace("-", "−"),
        ]
        for f in found
    ]
    return table(["Sites", "Seconds", "Peak GiB", "Effect (s.e.)"], rows)


def service(scale: float) -> str:
    (found,) = figures(network.coordinator_memory, scale)
    return (
        f"Over {len(found['each_mib'])} studies in a row, the coordinator holds "
        f"{found['early_mib']:.0f} MiB in the second fifth of them, "
        f"and {found['late_mib']:.0f} MiB in the last."
    )


def distance(scale: float) -> str:
    rows = []
    for f in figures(network.distance, scale, confounding=list(RELEASE_ROUNDS)):
        name, sent = f["confounding"], f["sent_bytes_a_site"] / 1e6
        seconds = [f"{f[f'{key}_seconds']:.1f}" for key in ("near", "far", "waiting")]
        sizes = f"{sent:.1f} ({sent / RELEASE_MB_SENT[name]:.2f})", f["received_bytes_a_site"] / 1e6
        rounds = f"{f['rounds']} ({f['rounds'] / RELEASE_ROUNDS[name]:.2f})"
        rows.append([f"`{name}`", rounds, *seconds, sizes[0], f"{sizes[1]:.1f}"])
    times = ["Seconds, no delay", "With 50 ms", "Waiting"]
    return table(["Estimator", "Rounds", *times, "MB a site sends", "MB it receives"], rows)


def _errors(found: Figures, *errors: float) -> list[str]:
    return [signed(error / found["std_error"]) for error in errors]


def codes(scale: float) -> str:
    rows = []
    for f in figures(claims.against_lasso, scale, outcome=["continuous", "binary"]):
        cost = f"{f['seconds']:.0f}", f"{f['seconds'] / f['lasso']['seconds']:.2f}"
        errors = _errors(f, f["error"], f["lasso"]["error"], f["crude_error"])
        rows.append([f["outcome"], *cost, f"{f['gib']:.2f}", f["chosen"], *errors])
    header = ["Outcome", "Seconds", "Of the lasso's time", "Peak GiB", "Codes chosen"]
    return table([*header, "Error", "The lasso's", "The crude"], rows)


def width(scale: float) -> str:
    rows = []
    for of, count, size in (("codes", "20,000", 50_000), ("covariates", "1,000", 4000)):
        (f,) = figures(claims.at_limit, scale, of=[of], rows=[size])
        cost = f"{f['seconds']:.0f}", f"{f['gib']:.2f}", *_errors(f, f["error"], f["crude_error"])
        rows.append([f"{count} {of}", f"3 × {size * scale:,.0f}", *cost])
    return table(["Study", "Patients", "Seconds", "Peak GiB", "Error", "The crude"], rows)


def demo(scale: float) -> str:
    return f"`causalrff demo` takes {figures(compute.demo, scale)[0]['seconds']:.0f} seconds."


SECTIONS = {
    section.__name__: section
    for section in (
        *(demo, release, round_trip, latent, distance),
        *(sites, hospitals, service, pooling, rows),
    )
}
SECTIONS |= {"codes": codes, "width": width}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--scale", type=float, default=1.0, help="under 1, it only prints")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    for name in options.sections or SECTIONS:
        print(text := SECTIONS[name](options.scale), end="\n\n", flush=True)
        if options.scale == 1:
            fill("speed.md", {name: text})
