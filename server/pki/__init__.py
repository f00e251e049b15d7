"""The certificate authority and its members."""
