"""Files and databases that outlive a crash, keys and logs."""
