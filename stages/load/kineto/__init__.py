"""Kineto traces, as torch.profiler writes them for GPUs, NPUs and other devices."""
