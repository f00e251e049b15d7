"""An analyst's client."""
