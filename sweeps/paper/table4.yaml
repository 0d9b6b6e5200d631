# Table 4: Stage 1 with Swin-T.
# docs/paper-choices.md states what the paper leaves open.
name: paper-table4
grid:
  - backbone: swin_t
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
  - backbone: swin_t
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: 30  # the paper's TL-2: the patch embedding and two blocks
access: labels
attacks: [gap, bim, hsj]
threshold: direct
records: 500
training: {epochs: 900}
