"""Planned experiments: several arms and seeds, trained, evaluated and reported together."""
