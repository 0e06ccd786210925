# The published DLRM on Criteo's Terabyte Click Logs, with seven in eight non-clicks dropped.
# Get day_0 to day_23 from https://huggingface.co/datasets/criteo/CriteoClickLogs; they may stay gzipped.
name: criteo-terabyte
data:
  train: day_*
  format: criteo
  split: {days: files}
  scaling: log
  min_count: 1
  max_ind_range: 10_000_000
  sub_sample_rate: 0.875
model:
  family: dlrm
  embedding_dim: 64
  bottom: [512, 256]
  top: [512, 512, 256]
  number_encoding: plain
  optimizer: sgd
  averaging: 0
train:
  epochs: 1
  batch_size: 2048
  learning_rate: 0.1
