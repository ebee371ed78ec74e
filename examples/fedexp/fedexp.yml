# Runs with this directory's program, which registers the algorithm.
rounds: 50
data: {name: synthetic, clients: 30}
model: {name: linear}
algorithm: {name: fedexp, epsilon: 0.01}
train:
  optimizer: {name: sgd, lr: 0.01}
