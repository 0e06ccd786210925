# The published DLRM on Criteo's Kaggle Display Advertising Challenge data.
# Get train.txt from https://ailab.criteo.com/ressources/ and put it beside this file, or pass data.train=PATH.
name: criteo-kaggle
data:
  train: train.txt
  format: criteo
  split: {days: 7}
  scaling: log
  min_count: 1
model:
  family: dlrm
  embedding_dim: 16
  bottom: [512, 256, 64]
  top: [512, 256]
  number_encoding: plain
  optimizer: sgd
  averaging: 0
train:
  epochs: 1
  batch_size: 128
  learning_rate: 0.1
