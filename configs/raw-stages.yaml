# Every stage from a raw dump to the op summary, written out, with advice on top.
#   npuflow run raw-stages -i DUMP -o OUT
version: 1
prefer: raw
stages:
  - decode: {chunk_size: 64MiB}
  - batch_id
  - task_join
  - pmu_merge
  - wait_time
  - advisor
  - csv
  - parquet
executor: {kind: threads}
