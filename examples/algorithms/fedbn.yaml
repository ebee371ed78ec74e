# Each client keeps its batch-norm layers, and the rest is shared. The model must have batch norm.
rounds: 30
data: {name: synthetic, clients: 10}
model: {layers: [{linear: 32}, batch-norm, relu, linear]}
algorithm: {name: fedbn}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
