# Features are aligned with global prototypes, and each client's head is an optimal combination of the cohort's heads.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedpac, lambda: 1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
