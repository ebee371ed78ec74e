# Meta-learning that gives more weight to clients with a high loss (q-FFL).
rounds: 100
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: qmaml, q: 1, finetune_steps: 5}
train: {batch_size: 10, optimizer: {lr: 0.05}}
sampling: {clients: 5, held_out: 2}
eval: {every: 10}
