# A quick look at rank 0 of a large job. The stages that read it are added as needed.
#   npuflow run one-rank -i JOB -o OUT --set select.steps=2
version: 1
select: {ranks: 0}
stages:
  - breakdown
  - csv: {tables: [breakdown, problems]}
