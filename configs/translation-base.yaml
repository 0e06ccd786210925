# The base model of Vaswani et al. (2017), for some millions of pairs. Name your own corpus.
name: translation-base
data:
  train: {source: corpus/train.src.gz, target: corpus/train.trg.gz}
  valid: {source: corpus/valid.src, target: corpus/valid.trg}
  test: {source: corpus/test.src, target: corpus/test.trg}
  vocabulary: {size: 32000}
model:
  family: transformer
  embedding_dim: 512
  encoder_depth: 6
  decoder_depth: 6
  heads: 8
  branch_scale: 1
  ffn_dim: 2048
  warmup_updates: 4000
  decay_from_update: 4000
  batch_tokens: 8192
  normalize: 0.6
train:
  learning_rate: 0.0007
  accumulate: {size: 25K tokens}
  stop_after: 100K updates
  validate_every: 2500 updates
  checkpoint: {every: 10 minutes}
  early_stopping: {patience: 10}
