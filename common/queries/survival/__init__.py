"""The queries that only a survival outcome needs."""
