"""What long work is doing just now, for a command to show to its user."""

import logging

activity = logging.getLogger("causalrff.activity")
"""Each debug message replaces the last. None leaves the machine, and no service logs them."""
activity.propagate = False
