"""The plan, its limits and its hash, and patients in its terms."""
