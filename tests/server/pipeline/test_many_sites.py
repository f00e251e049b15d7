"""Past 100 sites, what is sent and what is saved grow with the sites, and not with their square."""

import csv

import pytest

from tests.server.pipeline.studies import holds, plan, run, saved, site


@pytest.mark.slow
def test_twice_the_sites_give_about_twice_the_output_and_a_site_sends_about_as_much(tmp_path):
    sizes, sent = [], []
    for count in (101, 202):
        cohorts = {f"s{seed:03}": site(seed, 20) for seed in range(count)}
        result = run(plan(model={"frequencies": 4, "transfer": "none"}), cohorts)
        found = saved(result, folder := tmp_path / str(count))
        assert holds(result.effects["doubly_robust"], 1)
        assert not found["transfer"]["factors"] and len(found["transfer"]["groups"]) == count
        with (folder / "peer_groups.csv").open(encoding="utf-8-sig") as table:
            assert sorted(row["site"] for row in csv.DictReader(table)) == sorted(cohorts)
        sizes.append({file.name: file.stat().st_size for file in folder.iterdir()})
        sent.append(max(each.bytes for each in result.results.manifest.sent.values()))
    growth = {name: sizes[1][name] / sizes[0][name] for name in sizes[0]}
    assert max(growth.values()) < 2.5, growth  # a square would give 4
    assert growth["report.html"] < 1.2
    assert sent[1] < 1.5 * sent[0]
