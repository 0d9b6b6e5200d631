# Figure 2: both stages against regularization and differential privacy.
# docs/paper-choices.md states what the paper leaves open.
name: paper-figure2
grid:
  - backbone: vgg19
    dataset: gtsrb
    size: 500
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
  - backbone: vgg19
    dataset: gtsrb
    size: 500
    frozen: 20
    defense: [{l1: 0.001}, {l2: 0.1}, {dp: {epsilon: 8}}]
  - backbone: vgg19
    dataset: gtsrb
    size: 500
    frozen: 20
    smoothing.sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]
access: labels
attacks: [gap, bim]
threshold: direct
records: 500
training: {epochs: 400}
