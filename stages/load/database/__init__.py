"""The SQLite exports of torch_npu, MindSpore, msprof and msmonitor."""
