"""The leaderboard: many variants of a kernel or a model, ranked by their kernel time."""
