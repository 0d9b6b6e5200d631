# Figure 3: Stage 1 against Stages 1 and 2 on GTSRB.
# docs/paper-choices.md states what the paper leaves open.
name: paper-figure3
grid:
  - backbone: vgg19
    dataset: gtsrb
    size: [500, 1000]
    frozen: 20
  - backbone: resnet18
    dataset: gtsrb
    size: [500, 1000]
    frozen: 40
  - backbone: swin_t
    dataset: gtsrb
    size: [500, 1000]
    frozen: 30  # the paper's TL-2: the patch embedding and two blocks
    training.epochs: 900
smoothing: {sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]}
access: labels
attacks: [gap, bim]
threshold: direct
records: 500
training: {epochs: 400}
