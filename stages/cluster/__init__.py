"""Compares the ranks of a job: who waited for whom, why, and what a fix would gain.

`rank_summary` reduces each profile to a few small tables. The `segments` stage sorts the profiles
into jobs (`assign_jobs`) and completes the account of time (`split_by_ranks`). `analyse_jobs` then
hands a few steps at a time to `analyse_batch`, which matches collectives, measures waits, traces
blame and replays the steps. `job_tables`, `verdict` and `rank_tables` combine the results.

Terms:

- call: one rank's call of a collective, a send or a receive. An all-reduce of 8 ranks is 8 calls.
- p2p: point to point. Such a call has one partner call instead of a collective.
- blocking call: one that the device stood still for, rather than computing beside it.
- fused call: one inside a kernel that also computes. All of that kernel counts as the call.
- rank step: one step of one rank.
- rank index: a rank's row among the profiled ranks of its job. It is not the rank's number, which
  may be unknown. A rank that drives several devices has an index for each.
- peers: the other ranks of the same pipeline stage, which should take equally long.
- missing rank: one that was in the job but has no profile.
- transit: the time of a call after the last profiled rank has arrived. Blame and replay use it.
- transfer: the time in which a call is known to move data. The public tables show this one.

Arrays have one entry per call, per rank step or per rank index, in the order of the frames of
`StepBatch`. A parameter named `calls` holds row numbers of calls. -1 means none or unknown.
Times are in nanoseconds.
"""
