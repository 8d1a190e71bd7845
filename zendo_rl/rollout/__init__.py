"""Playing games: the collector, samplers and run files."""
