# The experiment of the stored runs. It uses every part of a checkpoint: the server's and the clients' state,
# the server optimizer's moments, rewards and a best round.
rounds: 6
data: {format: leaf, path: sites, test_fraction: 0.2, validation_fraction: 0.2}
model: {name: mlp, hidden: [4]}
algorithm: {name: scaffold}
server_optimizer: {name: adam, lr: 0.05}
incentives: [participation]
train: {batch_size: 4, optimizer: {lr: 0.1}}
sampling: {clients: 2}
eval: {best: loss, fine_tune: 1}
