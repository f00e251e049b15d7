"""What a site can be asked, and how it answers. `catalogue` has the closed list."""
