"""Zendo in other people's trainers."""
