# What `starling run` does without a file: FedAvg on the Synthetic(1, 1) data of Li et al. (2020).
seed: 1
rounds: 1000
data: {name: synthetic, clients: 100, alpha: 1, beta: 1}
model: {name: linear}
algorithm: {name: fedavg}
train:
  epochs: 1
  batch_size: 10
  optimizer: {name: sgd, lr: 0.01}
sampling: {clients: 10}
eval: {every: 10}
