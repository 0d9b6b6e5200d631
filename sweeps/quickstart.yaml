# A small sweep for two cores. It downloads only ResNet-18's weights.
name: quickstart
grid:
  # The paper's Stage 1: no pretraining, against two frozen depths.
  - backbone: resnet18
    dataset: digits
    size: 200
    frozen: [scratch, 50, head]
    defense: none
  # The recommended defense.
  - backbone: resnet18
    dataset: digits
    size: 200
    frozen: head
    defense: crossfit
# Its Stage 2.
smoothing: {sigma: [0, 0.05], samples: 4}
attacks: [gap, {bim: {steps: 4, records: 50}}, entropy]
resolution: 48
training: {epochs: 10}
