"""One round of a private run, as tables with a row for each site."""

from collections.abc import Sequence

import numpy as np

from causalrff.common.queries.base import ReplyT, RequestT
from causalrff.common.queries.private.release import Release
from causalrff.server.pipeline.session import Session


def ask_each(
    session: Session, release: Release[RequestT, ReplyT], requests: Sequence[RequestT]
) -> ReplyT:
    """A reply whose arrays have the sites as their first axis."""
    replies = session.each(release, dict(enumerate(requests)))
    names = replies[0].arrays()
    return release.reply(**{name: np.array([getattr(r, name) for r in replies]) for name in names})


def ask_all(session: Session, release: Release[RequestT, ReplyT], request: RequestT) -> ReplyT:
    return ask_each(session, release, [request] * len(session.sites))
