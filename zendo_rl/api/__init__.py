"""What `import zendo_rl` offers: docs/python.md. None of it imports torch until a model plays on it."""
