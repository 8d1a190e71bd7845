"""Checkpoints: making a tiny one, loading them on each backend, and exporting them."""
