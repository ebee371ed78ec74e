data:
  format: csv
  path: ../data.csv
  label: label
  client: site
  missing: median
  pool: false
  test_fraction: 0.2
  validation_fraction: 0.2
  stratify: true
  scale: feature
  crop_padding: 0
  flip: false
seed: 1
rounds: 2
model:
  name: mlp
  hidden: [6, 4]
  frozen: [encoder.fc1]
algorithm:
  name: moon
  weighting: examples
  server_lr: 1
  mu: 1
  tau: 0.5
train:
  epochs: 1
  batch_size: 4
  shuffle: true
  loss:
    name: cross-entropy
  clip_norm: 0
  optimizer:
    name: sgd
    lr: 0.05
    momentum: 0
    nesterov: false
    weight_decay: 0
sampling:
  scheme: uniform
  clients: 4
eval:
  every: 1
  train: false
  gradients: false
  best: loss
device:
  name: cpu
keep_local: false
state_memory: 1024
checkpoint:
  seconds: 5
