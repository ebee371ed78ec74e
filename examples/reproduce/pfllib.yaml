# PFLlib's Fashion-MNIST benchmark with Dirichlet(0.1) clients. Its published results are the best of 2,000 rounds.
seed: 1
rounds: 100
data:
  name: fashion-mnist
  pool: true
  scale: symmetric
  partition: {scheme: dirichlet, clients: 20, alpha: 0.1, balanced: true, min_size: 40}
  test_fraction: 0.25
  stratify: false
model: {name: cnn}
algorithm: {name: fedavg}
train:
  epochs: 1
  batch_size: 10
  optimizer: {name: sgd, lr: 0.005}
eval: {every: 5}
