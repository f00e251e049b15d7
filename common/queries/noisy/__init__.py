"""The queries under [privacy]: each row's contribution, which depends on no other row."""
