# Sizes and shapes of the golden cases. Another file of this form gives another set of cases.
spread: [1, 1]            # each Vary value is scaled by a factor drawn from this range
rounds: 4
cohorts: [[c0, c2, c3], [c1, c2], [c0, c1, c3], [c2, c3]]
dropped: [[c2], [], [c0, c1, c3], [c3]]     # for the cases with dropouts
train: {epochs: 2, batch_size: 4}
clients:
  train: [11, 6, 17, 9]
  test: [5, 7, 6, 4]
datasets:
  vectors: {kind: classes, format: leaf, shape: [6], classes: 4}
  images: {kind: classes, format: npz, shape: [1, 12, 12], classes: 3}
  flat-images: {kind: classes, format: leaf, shape: [1, 10, 10], classes: 3}
  binary: {kind: classes, format: npz, shape: [5], classes: 2}
  signed: {kind: signed, format: leaf, shape: [5], classes: 2}
  regression: {kind: regression, format: npz, shape: [4], targets: 2}
  tokens: {kind: tokens, format: npz, shape: [5], classes: 7}
  groups: {kind: groups, format: npz, shape: [6], classes: 3}
  crowd:
    {kind: groups, groups: 3, format: leaf, shape: [6], classes: 3,
     clients: {train: [19, 22, 17, 21, 18, 23, 15, 25, 20, 14], test: [4, 5, 3, 4, 6, 3, 5, 4, 3, 4]}}
  server-vectors:         # robust rules need larger cohorts
    {kind: classes, format: leaf, shape: [6], classes: 4,
     clients: {train: [11, 6, 14, 9, 5, 7, 13, 8, 10], test: [3, 4, 3, 4, 3, 5, 3, 4, 3]}}
  colour-images:          # in batches of 12, the last has 1, 11, 11 and 10 examples
    {kind: classes, format: npz, shape: [3, 16, 12], classes: 3,
     clients: {train: [13, 11, 23, 22], test: [3, 4, 3, 3]}}
server_cohorts:
  - [c0, c1, c2, c3, c5, c6, c8]
  - [c0, c1, c2, c3, c4, c5, c6, c7]
  - [c0, c1, c2, c3, c4, c5, c6, c7, c8]
  - [c1, c2, c4, c5, c6, c7, c8]
resnet_cohorts: [[c0, c1, c2], [c0, c1, c3]]
crowd_suspects: [c1, c2, c4, c5, c7]
crowd_cohorts: [[c0, c3, c6], [c0, c1, c2, c4, c7, c9], [c1, c3, c5, c6], [c0, c2, c4, c5, c9]]
models:
  linear: {data: vectors, name: linear}
  mlp: {data: vectors, name: mlp, hidden: [12, 8]}
  cnn: {data: images, name: cnn, channels: [4, 6], kernel: 3, hidden: 8}
  lstm: {data: tokens, name: lstm, vocab: 7, embed: 4, hidden: 6, layers: 2}
  resnet-group: {data: colour-images, name: resnet18, norm: group, groups: 2, width: 4}
  resnet-batch: {data: colour-images, name: resnet18, norm: batch, width: 2}
