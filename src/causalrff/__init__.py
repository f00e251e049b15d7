"""Federated treatment effects: sites learn together, and no row leaves a site."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from causalrff.api import (
        InputError,
        Model,
        Result,
        RunError,
        load,
        minimax_lower_bound,
        simulate,
    )
    from causalrff.steps import Blinded, Feasible, diagnose, feasibility

__version__ = "0.2.0"
__all__ = [
    "Blinded",
    "Feasible",
    "InputError",
    "Model",
    "Result",
    "RunError",
    "diagnose",
    "feasibility",
    "load",
    "minimax_lower_bound",
    "simulate",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `causalrff --help` does not wait for numpy, polars and grpc.
    if name in __all__:
        module = "steps" if name in ("Blinded", "Feasible", "diagnose", "feasibility") else "api"
        return getattr(import_module(f"causalrff.{module}"), name)
    raise AttributeError(f"module 'causalrff' has no attribute {name!r}")
