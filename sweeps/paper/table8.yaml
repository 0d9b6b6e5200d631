# Table 8: Table 5 with thresholds from a shadow model.
# docs/paper-choices.md states what the paper leaves open.
name: paper-table8
grid:
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: 1000
    frozen: scratch
    defense: [none, selena]
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: 1000
    frozen: [0, 20, 50, 60]
access: labels
attacks: [gap, bim, hsj]
threshold: shadow
records: 500
training: {epochs: 400}
