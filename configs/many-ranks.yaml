# The stragglers of a large job, with no per-rank CSVs.
#   npuflow run many-ranks -i JOB -o OUT
#   npuflow submit many-ranks -i JOB -o OUT --cpus 8 --memory 32G
version: 1
stages:
  - cluster
  - csv: {tables: [stragglers, problems]}
