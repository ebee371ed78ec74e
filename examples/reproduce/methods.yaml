# Every method for ten rounds on Fashion-MNIST, with its default options and one learning rate. Nothing is tuned.
rounds: 10
data:
  name: fashion-mnist
  pool: true
  scale: symmetric
  partition: {scheme: dirichlet, clients: 20, alpha: 0.1, balanced: true, min_size: 40}
  test_fraction: 0.25
model: {name: mlp, hidden: [100]}
train:
  batch_size: 20
  optimizer: {name: sgd, lr: 0.01}
eval: {every: 0}

sweep:
  arms:
    - {name: fedavg, set: {algorithm: fedavg}}
    - {name: afl, set: {algorithm: afl}}
    - {name: apfl, set: {algorithm: apfl}}
    - {name: apple, set: {algorithm: apple}}
    - {name: branching, set: {algorithm: branching}}
    - {name: centralized, set: {algorithm: centralized}}
    - {name: ditto, set: {algorithm: ditto}}
    - {name: fedala, set: {algorithm: fedala}}
    - {name: fedamp, set: {algorithm: fedamp}}
    - {name: fedbabu, set: {algorithm: fedbabu}}
    - {name: fedcp, set: {algorithm: fedcp}}
    - {name: feddbe, set: {algorithm: feddbe}}
    - {name: feddistill, set: {algorithm: feddistill}}
    - {name: feddyn, set: {algorithm: feddyn}}
    - {name: fedfomo, set: {algorithm: fedfomo}}
    - {name: fedlc, set: {algorithm: fedlc}}
    - {name: fednova, set: {algorithm: fednova}}
    - {name: fedntd, set: {algorithm: fedntd}}
    - {name: fedper, set: {algorithm: fedper}}
    - {name: fedproto, set: {algorithm: fedproto}}
    - {name: fedprox, set: {algorithm: fedprox}}
    - {name: fedrep, set: {algorithm: fedrep}}
    - {name: fedrod, set: {algorithm: fedrod}}
    - {name: gpfl, set: {algorithm: gpfl}}
    - {name: ifca, set: {algorithm: ifca}}
    - {name: lg-fedavg, set: {algorithm: lg-fedavg}}
    - {name: local, set: {algorithm: local}}
    - {name: moon, set: {algorithm: moon}}
    - {name: per-fedavg, set: {algorithm: per-fedavg}}
    - {name: pfedme, set: {algorithm: pfedme}}
    - {name: qfedavg, set: {algorithm: qfedavg}}
    - {name: qfedsgd, set: {algorithm: qfedsgd}}
    - {name: qmaml, set: {algorithm: qmaml}}
    - {name: scaffold, set: {algorithm: scaffold}}
    - name: fedbn
      set: {algorithm: fedbn, model: {name: layers, layers: [flatten, {linear: 100}, batch-norm, relu, linear]}}
