"""What a site can be asked under [privacy]."""
