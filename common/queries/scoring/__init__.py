"""The queries after the fit: the sums behind the average effects and their diagnostics."""
