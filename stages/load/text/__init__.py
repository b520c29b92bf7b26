"""The text exports of torch_npu, MindSpore and msprof."""
