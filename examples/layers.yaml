# A small residual network, written as a list of layers, on the data of fashion-mnist.yaml. Under FedPer each client
# keeps the layers after the head marker.
seed: 1
rounds: 10
data:
  name: fashion-mnist
  scale: symmetric
  partition: {scheme: dirichlet, clients: 20, alpha: 0.1}
model:
  layers:
    - {conv: 16, stride: 2, padding: 1}
    - relu
    - residual: [{conv: 16, padding: 1}, {group-norm: 4}]
    - relu
    - max-pool
    - flatten
    - {linear: 64}
    - relu
    - head
    - {dropout: 0.1}
    - linear
algorithm: {name: fedper}
train:
  batch_size: 20
  optimizer: {name: sgd, lr: 0.02}
