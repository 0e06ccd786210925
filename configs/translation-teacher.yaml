# Marian's teacher: 309,869,824 parameters, for 40 billion target pieces. Name your own corpus.
name: translation-teacher
data:
  train: {source: corpus/train.src.gz, target: corpus/train.trg.gz}
  valid: {source: corpus/valid.src, target: corpus/valid.trg}
  test: {source: corpus/test.src, target: corpus/test.trg}
  vocabulary: {size: 32000}
model:
  family: transformer
  embedding_dim: 1024
  encoder_depth: 6
  decoder_depth: 6
  heads: 8
  branch_scale: 1
  ffn_dim: 8192
  tied: all
  depth_scaling: true
  dropout_ffn: 0.1
  betas: [0.9, 0.999]
  weight_decay: 0.01
  warmup_updates: 4000
  decay_from_update: 4000
  gradient_scaling: {deviations: 2, log: true}
  workspace_mb: 16000
train:
  learning_rate: 0.0005
  accumulate: {size: 500K tokens, warmup: 4000 updates, round_up: true}
  epoch_size: 1G tokens
  epochs: 40
  report_every: 100M tokens
  checkpoint: {every: 30 minutes}
  early_stopping: {patience: 40}
