data:
  format: leaf
  path: ../sites
  pool: false
  test_fraction: 0.2
  validation_fraction: 0.2
  crop_padding: 0
  flip: false
seed: 1
rounds: 6
model:
  name: mlp
  hidden: [4]
algorithm:
  name: scaffold
  weighting: uniform
  server_lr: 1
  control: difference
train:
  epochs: 1
  batch_size: 4
  shuffle: true
  loss:
    name: cross-entropy
  clip_norm: 0
  optimizer:
    name: sgd
    lr: 0.1
    momentum: 0
    nesterov: false
    weight_decay: 0
sampling:
  scheme: uniform
  clients: 2
eval:
  every: 1
  train: false
  gradients: false
  fine_tune: 1
  best: loss
server_optimizer:
  name: adam
  lr: 0.05
  beta1: 0.9
  beta2: 0.99
  tau: 0.001
incentives:
- name: participation
keep_local: false
state_memory: 1024
checkpoint:
  seconds: 5
