"""The files that torch_npu writes to `FRAMEWORK/`: ops, queued jobs, modules and memory."""
