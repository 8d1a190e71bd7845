"""The games that a stage can train on, each as a Task."""
