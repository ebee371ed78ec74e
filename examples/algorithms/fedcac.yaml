# Each client shares its most sensitive weights only with similar clients, and the rest with all.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedcac, tau: 0.5, beta: 20}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
