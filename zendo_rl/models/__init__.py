"""Checkpoints: making a tiny one, loading them on each backend, and exporting them."""

import logging

# It would warn of the optional kernel that the package's own `__init__` keeps it from fetching.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
