"""Whom to treat: the sums that rank patients by benefit, and those that choose and judge a rule."""
