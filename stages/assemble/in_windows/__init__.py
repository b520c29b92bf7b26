"""How the parts of `task_join` run on a spilled profile. Each calls the code of its part."""
