"""The `ranges` stage: the phases that a program marks, on the host and on the devices."""
