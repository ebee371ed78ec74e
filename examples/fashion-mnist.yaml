# FedAvg on Fashion-MNIST, with a non-IID partition over 20 clients. The data (30 MB) is downloaded once, unless Debian's
# dataset-fashion-mnist is installed.
seed: 1
rounds: 10
data:
  name: fashion-mnist
  scale: symmetric
  partition: {scheme: dirichlet, clients: 20, alpha: 0.1}
model: {name: cnn}
algorithm: {name: fedavg}
train:
  epochs: 1
  batch_size: 10
  optimizer: {name: sgd, lr: 0.01}
