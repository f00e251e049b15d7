"""Secondary outcomes and negative controls: modelled at home, and sent only as totals."""
