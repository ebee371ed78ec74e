# Four methods on the Synthetic(1, 1) data of Li et al. (2020), each tuned on validation data, over five seeds.
rounds: 100
data: {name: synthetic, clients: 30, alpha: 1, beta: 1, validation_fraction: 0.1, seed: 1}
model: {name: linear}
train: {epochs: 1, batch_size: 10}
sampling: {clients: 10}
eval: {every: 2}

sweep:
  seeds: 5
  tune: {train.optimizer.lr: [0.01, 0.03]}
  arms:
    - name: FedAvg
    - name: FedAdam
      set: {server_optimizer: adam}
      tune: {server_optimizer.lr: [0.03, 0.1]}
    - name: SCAFFOLD
      set: {algorithm: scaffold}
    - name: Ditto
      set: {algorithm: ditto}
