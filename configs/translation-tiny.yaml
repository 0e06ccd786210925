# Multi30k English to German, from data/task1/raw of https://github.com/multi30k/dataset, beside this recipe.
# Elliott et al. (2016). For research and teaching; see its README for the terms.
name: translation-tiny
data:
  train: {source: multi30k/train.en.gz, target: multi30k/train.de.gz}
  valid: {source: multi30k/val.en.gz, target: multi30k/val.de.gz}
  test: {source: multi30k/test_2016_flickr.en.gz, target: multi30k/test_2016_flickr.de.gz}
  vocabulary: {size: 6000}
model:
  family: transformer
  embedding_dim: 128
  encoder_depth: 3
  decoder_depth: 2
  ffn_dim: 512
  dropout: 0.15
  batch_tokens: 1000
  warmup_updates: 600
  decay_from_update: 1000
train:
  learning_rate: 0.005
  epochs: 10
  validate_every: 2 epochs
