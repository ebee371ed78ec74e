# Clients with anomalous updates are moved to branches of the main model.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: branching, min_similarity: 0.1, threshold: 0.5, max_branches: 4}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
