"""Running a recipe: it hands each stage its task, and scores the result."""
