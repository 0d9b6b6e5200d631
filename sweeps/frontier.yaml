# Every defense under the same attacks. docs/frontier.md has the results of a version that two cores can run.
name: frontier
grid:
  # No defense, and the paper's Stage 2.
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: 500
    seed: [0, 1, 2, 3, 4]
    smoothing.sigma: [0, 0.02]
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: 500
    seed: [0, 1, 2, 3, 4]
    defense: [l2, {dp: {epsilon: 8}}, selena, hamp, relaxloss, crossfit]
frozen: head
attacks: [gap, bim, hsj, noise, repeat, augment, calibrated, oslo, distance, steal, entropy, mentropy, lira, rmia, span]
references: 32
