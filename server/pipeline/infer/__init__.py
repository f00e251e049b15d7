"""From the fitted stages to the results."""

from causalrff.server.pipeline.infer.assembly import findings

__all__ = ["findings"]
