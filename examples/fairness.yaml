# The three-client table of Li et al. (2020): each client holds one Fashion-MNIST class (T-shirt, pullover, shirt),
# and shirts are the hardest. clients.csv has each one's accuracy. Compare --set algorithm.q=0, 5 and 15, and
# --set algorithm=afl. The paper standardizes pixels over all ten classes; here it is over the three.
rounds: 6000
data:
  name: fashion-mnist
  classes: [0, 2, 6]
  partition: {scheme: labels, labels: [[0], [2], [6]]}
  scale: feature
model: {name: linear}
algorithm: {name: qfedsgd, q: 5}
train:
  optimizer: {name: sgd, lr: 0.001}
eval: {every: 500}
