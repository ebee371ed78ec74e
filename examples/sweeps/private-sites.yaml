# The four sites of ../sites.yaml with DP-SGD and secure aggregation, over the privacy budget of each visit.
# Readmission is rare, so compare with `--metric auroc`, and not by accuracy.
rounds: 20
data:
  path: ../sites.csv
  client: site
  label: readmitted
  positive_label: "yes"
  group: patient
  test_fraction: 0.3
  # Preprocessing comes from public knowledge, since fitting it would leak the examples.
  features: [age, days, glucose]
  mean: [65, 5, 6]
  std: [15, 3, 1.5]
  missing: zero
model: {name: linear}
train:
  loss: bce
  class_weights: [1, 10]
  batch_size: 16
  optimizer: {name: sgd, lr: 0.05}
privacy: {unit: example, clip: 3, epsilon: 3, delta: 1e-5}
secure_aggregation: {bits: 22}
eval:
  metrics: [auroc]
  every: 10

sweep:
  seeds: 3
  vary: {privacy.epsilon: [0.1, 0.3, 1, 3]}
