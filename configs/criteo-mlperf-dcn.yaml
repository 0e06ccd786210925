# MLPerf's DLRM-DCNv2 network on Criteo's Terabyte Click Logs. Its embedding table takes about 100 GB.
# Get day_0 to day_23 from https://huggingface.co/datasets/criteo/CriteoClickLogs; they may stay gzipped.
name: criteo-mlperf-dcn
data:
  train: day_*
  format: criteo
  split: {days: files}
  scaling: log
  min_count: 1
  max_ind_range: 40_000_000
model:
  family: dcn
  cross_layers: 3
  cross_rank: 512
  embedding_dim: 128
  bottom: [512, 256]
  top: [1024, 1024, 512, 256]
  number_encoding: plain
  optimizer: adagrad
  averaging: 0
train:
  epochs: 1
  batch_size: 65536
  learning_rate: 0.005
