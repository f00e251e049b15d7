"""A study run only as far as its fit, for tests of the mathematics."""

from threadpoolctl import threadpool_limits

from causalrff.common.queries.rows import Rows
from causalrff.server.pipeline.census import take_census
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.fit import fit
from causalrff.server.pipeline.peers import find_peers
from causalrff.server.pipeline.pursue import pursue
from causalrff.server.pipeline.ranks import rank_columns
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.tune import tune
from causalrff.simulation.memory import MemoryFederation


def described(world, **keys):
    session = Session(MemoryFederation(world.study(**keys), world.cohorts()), lambda *_: None)
    census = take_census(session)
    return session, describe(session, census, rank_columns(session, census, None))


def fitted(world, **keys):
    """The study, its fit, and each site's `Rows`."""
    with threadpool_limits(1):
        session, basis = described(world, **keys)
        found = fit(session, find_peers(session, pursue(session, tune(session, basis).best)))
    study = session.study
    return study, found, [Rows(study, cohort, site) for site, cohort in world.cohorts().items()]
