"""Decoded records to kernels: batch ids, the task join, counters and wait times."""
