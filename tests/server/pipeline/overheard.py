"""A study whose requests and replies a test can look at."""

from threadpoolctl import threadpool_limits

from causalrff.client.site.policy import Policy
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation


class Overheard(MemoryFederation):
    """Keeps each query's last requests, and all that came back as a site's own or as a total."""

    def __init__(self, study, cohorts, min_cell=0):
        super().__init__(study, cohorts, Policy(min_rows=0, min_arm=0, min_cell=min_cell))
        self.requests, self.own, self.totals = {}, [], {}

    def each(self, query, requests):
        replies = super().each(query, requests)
        self.requests[query.name] = requests
        self.own += [(query.name, site, reply) for site, reply in replies.items()]
        return replies

    def total(self, query, requests):
        totals = super().total(query, requests)
        self.requests[query.name] = requests
        self.totals[query.name] = next(iter(totals.values())).value
        return totals

    def run(self):
        with threadpool_limits(1):
            self.results, self.model = estimate(self, lambda stage, rounds: None)
        return self
