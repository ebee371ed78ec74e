data:
  format: leaf
  path: ../data.json
  pool: false
  test_fraction: 0.2
  validation_fraction: 0
  stratify: true
  crop_padding: 0
  flip: false
seed: 1
rounds: 2
model:
  name: onnx
  onnx: ../net.onnx
  head: decoder
algorithm:
  name: ditto
  weighting: examples
  server_lr: 1
  lambda: 0.1
  personal_epochs: 1
train:
  epochs: 1
  batch_size: 10
  shuffle: true
  loss:
    name: cross-entropy
  clip_norm: 0
  optimizer:
    name: sgd
    lr: 0.3
    momentum: 0
    nesterov: false
    weight_decay: 0
sampling:
  scheme: uniform
eval:
  every: 1
  train: false
  gradients: false
device:
  name: cpu
keep_local: false
state_memory: 1024
checkpoint:
  seconds: 5
