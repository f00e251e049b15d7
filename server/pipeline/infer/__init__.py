"""From the scores to the results. Nothing here asks a site anything."""
