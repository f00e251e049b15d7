"""Writes this folder's generated files, with release 0.1.0 (commit a781b1f) and no other.

    git worktree add RELEASE a781b1f
    PYTHONPATH=RELEASE/src python tests/released/format1/make.py

The study, mapping and policy files are its input. The files show what users of that release
have on their disks, so never make them again to get a test to pass. The rows are generated, and
the keys protect nothing.
"""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

import causalrff
from causalrff.client.folder import SiteFolder
from causalrff.common.study import read_study
from causalrff.server import authority
from causalrff.server.folder import CoordinatorFolder
from causalrff.simulation.cluster import enrol

SITES = ("north", "south")
CERTIFICATE_DAYS = 100 * 366
# Nothing depends on it: a test gives its copy a free port.
PORT = 27443

# A daemon that dies when it is first asked for a gradient, which leaves a run half done.
DYING_DAEMON = """
import os
from causalrff.cli import main
from causalrff.client.gate import Gate
answer = Gate.answer
Gate.answer = lambda g, name, asked: os._exit(0) if name == "gradient" else answer(g, name, asked)
main()
"""


def write_csv(path, columns):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [columns, *zip(*columns.values(), strict=True)]
        )


def patients(seed, rows):
    random = np.random.default_rng(seed)
    severity = random.standard_normal(rows)
    age, pulse, urea, lactate = severity + 0.8 * random.standard_normal((4, rows))
    smoker, drug = random.random(rows) < 0.4, random.random(rows) < 1 / (1 + np.exp(-severity))
    days = 14 + 2 * severity + smoker - drug * (2 + severity) + random.standard_normal(rows)
    dead = random.random(rows) < 1 / (1 + np.exp(0.3 + drug - severity))
    return {
        "patient": [f"P{seed}-{row}" for row in range(rows)],
        "age": (62 + 9 * age).round().astype(int),
        "pulse": np.where(random.random(rows) < 0.1, "", (85 + 9 * pulse).round().astype(int)),
        "urea": (8 + 1.5 * urea).round(1),
        "lactate": (4 + 0.8 * lactate).round(1),
        "smoker": np.where(smoker, "yes", "no"),
        "stage": random.choice(["I", "II", "III"], rows),
        "drug": np.where(drug, "given", "not given"),
        "days": days.round(1),
        "status": np.where(dead, "dead", "alive"),
    }


def write_data():
    write_csv("data/north.csv", patients(1, 300))
    south = patients(2, 300)
    south["Età"], south["urea"] = south.pop("age"), (10 * south["urea"]).round().astype(int)
    south["Fumo"] = ["9"] * 20 + ["sì" if cell == "yes" else cell for cell in south["smoker"][20:]]
    del south["smoker"]
    write_csv("data/south.csv", south)
    new = patients(3, 12)
    write_csv("data/patients.csv", {name: new[name] for name in list(new)[:7]})


def command(*words):
    run = [sys.executable, "-m", "causalrff", *map(str, words)]
    return subprocess.run(run, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def running(*words, program=("-m", "causalrff")):
    with subprocess.Popen([sys.executable, *program, *map(str, words)]) as process:
        try:
            yield process
        finally:
            process.terminate()


def write_results():
    files = {site: f"data/{site}.csv" for site in SITES}
    for name in ("continuous", "binary", "latent", "private", "private-latent"):
        folder, study = Path("results", name), f"studies/{name}.toml"
        mappings = {"south": "data/south.toml"}
        causalrff.simulate(study, files, mappings=mappings, policy="policy.toml").save(folder)
        # The page and the tables are made from these two.
        for file in set(folder.iterdir()) - {folder / "results.json", folder / "model.npz"}:
            file.unlink()
        for site in SITES:
            out = f"predictions/{name}-{site}.csv"
            model = folder / "model.npz"
            command("predict", model, "data/patients.csv", "--site", site, "--out", out)


def set_up_federation(root, data):
    """A coordinator, an analyst called "lead", and a site for each of `data`."""
    hub = CoordinatorFolder.create(root / "hub", "127.0.0.1", PORT)
    enrol(hub, hub.authority(), root / "lead", "lead", "analyst")
    for name, file in data.items():
        command("site", "init", root / name, "--data", file)
        enrol(hub, hub.authority(), root / name, name, "site")
    hub.database.close()


def serving(root):
    return running("coordinator", "serve", root / "hub", "--metrics", "127.0.0.1:0")


def submit(root, study, sites):
    for site in sites:
        command("site", "approve", root / site, study)
    while "serving on" not in command("coordinator", "status", root / "hub"):
        time.sleep(0.2)
    return command("study", "submit", study, "--identity", root / "lead").strip()


def finish(root, study, sites):
    run = submit(root, study, sites)
    command("study", "watch", run, "--identity", root / "lead")
    while not all((root / site / "results" / run).exists() for site in sites):
        time.sleep(0.2)
    return run


def write_federation():
    root, runs = Path("federation"), {}
    set_up_federation(root, {site: f"data/{site}.csv" for site in SITES})
    shutil.copy("data/south.toml", root / "south/mapping.toml")
    for site in SITES:
        shutil.copy("policy.toml", root / site)
        settings = root / site / "site.toml"
        settings.write_text(settings.read_text().replace(Path.cwd().as_posix(), "../.."))
    with serving(root), running("site", "run", root / "north"):
        with running("site", "run", root / "south"):
            runs["finished"] = finish(root, "studies/private.toml", SITES)
        with running("site", "run", root / "south", program=("-c", DYING_DAEMON)) as south:
            runs["unfinished"] = submit(root, "studies/unfinished.toml", SITES)
            south.wait()
            time.sleep(1)  # for north's reply to be written down
    audits = {}
    for site in SITES:
        entries = list(SiteFolder(root / site).audit.verified())
        audits[site] = {"entries": len(entries), "hash": entries[-1].hash}
    for file in root.rglob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for pattern in ("*-wal", "*-shm", "*.lock", "*.csv", "report.html"):
        for file in root.rglob(pattern):
            file.unlink()
    return {"runs": runs, "audits": audits}


def write_small_site():
    """Two replies of a site of 120 patients, with every setting at its default."""
    random, rows, folder = np.random.default_rng(4), 120, Path("small-site")
    values = random.standard_normal((6, rows))
    drug = (random.random(rows) < 1 / (1 + np.exp(-0.5 * values[0]))).astype(int)
    stage = random.choice(["I", "II"], rows).astype(object)
    stage[np.flatnonzero(drug)[5]] = "III"
    columns = {f"x{at}": (50 + 10 * column).round(1) for at, column in enumerate(values)}
    columns |= {"smoker": random.integers(0, 2, rows), "stage": stage, "drug": drug}
    days = 14 + 2 * values[0] + np.sin(2 * values[1]) - 2 * drug + random.standard_normal(rows)
    write_csv(folder / "rows.csv", columns | {"days": days.round(2)})

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        set_up_federation(root, {"small": folder / "rows.csv"})
        with serving(root), running("site", "run", root / "small"):
            run = finish(root, folder / "study.toml", ["small"])
        lines = command("site", "audit", root / "small", "--entries").splitlines()
        model = causalrff.load(root / "small/results" / run).model
    last = {json.loads(line)["subject"]: line for line in lines}
    (folder / "entries.jsonl").write_text(f"{last['describe']}\n{last['probe']}\n")

    # What the coordinator works out from its own request, given the covariates and the arms.
    scaling, features = model.fitted.heads.scaling, model.fitted.heads.outcome
    columns["stage"] = [["I", "II", "III"].index(level) for level in stage]
    covariates = np.column_stack([columns[name] for name in model.study.covariates])
    inputs = scaling.inputs(model.study, covariates).astype(np.float32)
    np.savez(
        folder / "known.npz",
        design=features.design(features.features(inputs), drug - drug.mean()),
        noise=features.noise,
        outcome_mean=scaling.outcome_mean,
        outcome_sd=scaling.outcome_sd,
    )


def main():
    os.chdir(Path(__file__).parent)
    for folder in ("results", "predictions", "federation"):
        shutil.rmtree(folder, ignore_errors=True)
    draft = authority._draft
    authority._draft = lambda name, key, _, **use: draft(name, key, CERTIFICATE_DAYS, **use)
    write_data()
    write_results()
    write_small_site()
    hashes = {path.stem: read_study(path).plan_hash for path in sorted(Path("studies").iterdir())}
    facts = {"plan_hashes": hashes, **write_federation()}
    Path("facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
