"""What crosses the borders between folders: Task, Trajectory and Row. None of it knows a game."""
