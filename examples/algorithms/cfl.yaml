# A cluster of clients splits in two when their updates disagree, and each cluster has its own model.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: cfl, eps_1: 0.1, eps_2: 0.3, min_cluster_size: 4, start_clustering_round: 10}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
