# Table 6: Table 1 with thresholds from a shadow model.
# docs/paper-choices.md states what the paper leaves open.
name: paper-table6
grid:
  - backbone: vgg19
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
  - backbone: vgg19
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: [0, 20, 35]
access: labels
attacks: [gap, bim, hsj]
threshold: shadow
records: 500
training: {epochs: 400}
