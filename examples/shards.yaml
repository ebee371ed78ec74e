# The label shards of McMahan et al. (2017): MNIST sorted by digit and split into 200 shards, two for each of 100
# clients, so most hold two digits. The paper counts the rounds to 97% on the central test set. It tunes the
# learning rate and does not list it. With --set data.name=fashion-mnist, lower the target.
rounds: 1000
data:
  name: mnist
  partition: {scheme: shards, clients: 100, shards: 2}
model: {name: mlp}
train:
  batch_size: 10
  optimizer: {name: sgd, lr: 0.05}
sampling: {clients: 10}
eval: {every: 5, target: 0.97}
