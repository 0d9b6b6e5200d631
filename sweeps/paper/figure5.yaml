# Figure 5: the effect of the number of frozen layers.
# docs/paper-choices.md states what the paper leaves open.
name: paper-figure5
grid:
  - backbone: vgg19
    dataset: gtsrb
    size: [100, 500]
    frozen: [0, 5, 10, 15, 20, 25, 30, 35]
access: labels
attacks: [gap, bim, hsj]
threshold: direct
records: 500
training: {epochs: 400}
