"""Kernel times with the calls as samples, for the leaderboard and for `compare --gate kernels`."""
