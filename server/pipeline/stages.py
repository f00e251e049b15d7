"""A study from its first round to its results."""

from causalrff.common.results import Results
from causalrff.common.results.model import Model
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.federation import Federation
from causalrff.server.pipeline.infer import findings
from causalrff.server.pipeline.private.run import run_privately
from causalrff.server.pipeline.session import Progress, Session
from causalrff.server.pipeline.training import train


def estimate(study: Study, federation: Federation, progress: Progress) -> tuple[Results, Model]:
    """The same study and replies always give the same requests, and so the same result."""
    session = Session(study, federation, progress)
    if study.privacy:
        return run_privately(session)
    training = train(session)
    model = training.model(session)
    return findings(session, training, model), model
