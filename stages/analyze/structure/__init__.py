"""The `structure` stage: what a profile does not state of itself, such as its steps."""
