"""The logger that all of toolrail writes to."""

import logging

log = logging.getLogger("toolrail")
