# Table 3: Stage 1 with ResNet-18.
# docs/paper-choices.md states what the paper leaves open.
name: paper-table3
grid:
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: [0, 20, 40, 50, 60]
access: labels
attacks: [gap, bim, hsj]
threshold: direct
records: 500
training: {epochs: 400}
