"""The one seam between estimation and the world."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from causalrff.common.queries.base import Query, ReplyT, RequestT
from causalrff.common.records import Arrays


class Federation(ABC):
    """The sites of one study. It is used from one thread."""

    sites: tuple[str, ...]

    @abstractmethod
    def ask(
        self, operation: Query[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        """One round: each named site's reply to its own request, in any order.

        A site that refuses, fails or stays away raises `SiteError`.
        """

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        """Run the rounds of one stage. A journal keeps the result in place of those rounds.

        Names are unique within a run, stages do not nest, and every round is inside one.
        """
        return run()
