"""Reaching the coordinator, for a site or an analyst."""
