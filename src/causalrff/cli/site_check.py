"""`causalrff site check`."""

from pathlib import Path
from typing import Annotated

import typer

from causalrff.cli.data_source import (
    CodesOption,
    CodesQueryOption,
    DatabaseOption,
    QueryOption,
    chosen_code_source,
    chosen_source,
)
from causalrff.cli.progress import show_progress
from causalrff.common.activity import activity
from causalrff.common.errors import InputError


def check(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="This site's export.")
    ] = None,
    database: DatabaseOption = None,
    query: QueryOption = None,
    codes: CodesOption = None,
    codes_query: CodesQueryOption = None,
    mapping: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This site's names, codes and units.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This site's policy, if not the default.")
    ] = None,
    target: Annotated[
        bool, typer.Option("--target", help="This is the plan's target site: read no outcome.")
    ] = False,
) -> None:
    """Check that a file or a query is ready for a study, and preview what would leave."""
    from causalrff.cli.codes_text import describe_codes
    from causalrff.client.site.plan_text import describe_plan
    from causalrff.client.site.policy import Policy, read_policy, refusal
    from causalrff.common.data.code_list import CodeList
    from causalrff.common.data.reader import Reader
    from causalrff.common.data.summary import summarise
    from causalrff.common.queries.catalogue import own_figures
    from causalrff.common.study.plan import read_study

    source, plan = chosen_source(file, database, query, "a FILE"), read_study(study)
    rules = read_policy(policy) if policy else Policy()
    if target and not plan.target:
        raise InputError(f"{study} names no target. Leave out --target.")
    site = plan.target if target else None
    with show_progress():
        if isinstance(source, Path):
            reader = Reader.for_cohort(source, plan, mapping, site=site)
        else:
            activity.debug("waiting for %s", source.name)
            reader = Reader.for_cohort(source.rows(), plan, mapping, source.name, site)
        listed, code_list = chosen_code_source(codes, database, codes_query), None
    if plan.codes and not listed:
        raise InputError(f"{study} has [codes]. Give their table with --codes, or --codes-query.")
    if listed and not plan.codes:
        raise InputError(f"{study} has no [codes], so it would use none. Leave the codes out.")
    if isinstance(listed, Path):
        code_list = CodeList.read(listed, plan, mapping)
    elif listed:
        code_list = CodeList.read(listed.rows(), plan, mapping, listed.name)
    cohort = reader.cohort(code_list)
    kept = f"The study keeps {len(cohort.outcome):,} rows, and leaves out {sum(cohort.excluded):,}."
    print(
        describe_plan(plan),
        kept if target else summarise(reader, cohort),
        *[describe_codes(code_list, cohort.code_table, rules)]
        if code_list and cohort.code_table
        else [],
        sep="\n\n",
        end="\n\n",
        flush=True,
    )

    if not (plan.privacy or target or plan.external_controls) and len(plan.without(()).sites) != 1:
        print(
            f"At most {own_figures(plan, len(cohort.outcome)):,} numbers would be this site's own: "
            "its counts, signature, average effects and diagnostics.\nAll its other sums would "
            "reach the coordinator only in totals, unless it turns out to be alone in one.\n"
        )
    whose = str(policy) if policy else "the default policy"
    if reasons := refusal(rules, plan, cohort)[1]:
        raise InputError(
            f"the file has no faults, but {whose} refuses this study: {reasons}. "
            "Check above why rows were left out, or give a policy that allows it (--policy FILE)."
        )
    print(f"Ready: the file has no faults, and {whose} allows this study. Nothing was sent.")
