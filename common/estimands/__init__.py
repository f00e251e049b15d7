"""Each row's scores, and inference from their totals."""
