"""What a run will do: its profiles, its stages in order, and what a rerun can skip."""
