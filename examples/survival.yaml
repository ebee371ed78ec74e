# Four sites fit a Cox model. The rows of survival.csv are random draws, not real patients.
rounds: 20
data:
  path: survival.csv
  client: site
  targets: [months, died]  # the time, then 1 for an event or 0 for censoring
model: {name: linear}
train:
  loss: cox
  batch_size: 32
  optimizer: {name: sgd, lr: 0.1}
eval:
  metrics: [concordance]
