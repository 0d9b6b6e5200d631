# A small sweep for two cores. It downloads only ResNet-18's weights. docs/tutorial.md goes through its result.
name: quickstart
grid:
  # The paper's Stage 1: no pretraining, against two frozen depths. Each gets its Stage 2 too, smoothing.
  - backbone: resnet18
    dataset: digits
    size: 200
    frozen: [scratch, 50, head]
    smoothing.sigma: [0, 0.05]
  # A proven bound. Its noise takes more images to learn through.
  - backbone: resnet18
    dataset: digits
    size: 800
    frozen: head
    defense: {dp: {max_asr: 55}}
smoothing: {samples: 4}
# Enough to fail a model quickly. Without this line, all the attacks that a pass requires would run.
attacks: [gap, entropy, span]
resolution: 48
training: {epochs: 10}
