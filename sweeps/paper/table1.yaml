# Table 1: Stage 1 with VGG-19.
# docs/paper-choices.md states what the paper leaves open.
name: paper-table1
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
threshold: direct
records: 500
training: {epochs: 400}
