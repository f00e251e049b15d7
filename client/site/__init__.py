"""A site: its daemon, consent, reply filters and audit log."""
