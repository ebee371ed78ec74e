# Four sites predict a rare outcome from a table. The rows of sites.csv are random draws, not real patients.
rounds: 30
data:
  path: sites.csv
  client: site
  label: readmitted
  positive_label: "yes"
  group: patient  # a patient's visits are all in train or all in test
  test_fraction: 0.3
model: {name: linear}
train:
  loss: bce
  class_weights: balanced
  batch_size: 16
  optimizer: {name: sgd, lr: 0.05}
eval:
  metrics: [auroc, auprc, recall]
