"""The ranks of a job side by side: matching, blame and what-if replay."""
