# A personalized model solves a proximal problem on each batch (Moreau envelope), and the global model follows it.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: pfedme, lambda: 15, inner_steps: 5}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
