# A part of the paper that two cores can run. docs/reproduction.md has the results.
name: reproduction
grid:
  # Table 3, 500 images. A network without pretraining gains nothing from upscaling.
  - {backbone: resnet18, dataset: [cifar10, gtsrb], size: 500, frozen: scratch, resolution: 64, training.epochs: 15}
  - {backbone: resnet18, dataset: [cifar10, gtsrb], size: 500, frozen: 0, training.epochs: 6}
  - {backbone: resnet18, dataset: [cifar10, gtsrb], size: 500, frozen: 40, training.epochs: 15}
  # Tables 3, 7 and 9.
  - {backbone: resnet18, dataset: [cifar10, gtsrb], size: 500, frozen: 50, threshold: [direct, shadow], training.epochs: 15}
  - {backbone: resnet18, dataset: [cifar10, gtsrb], size: 500, frozen: 60, threshold: [direct, shadow]}
  # Table 4: Swin-T's TL-2.
  - {backbone: swin_t, dataset: cifar10, size: 500, frozen: 30, training.epochs: 3}
  # Stage 2.
  - {backbone: resnet18, dataset: cifar10, size: 500, frozen: 50, training.epochs: 15, smoothing.sigma: [0.01, 0.02, 0.04, 0.08]}
smoothing: {samples: 2}
# Like the paper's attacker, this hsj makes no use of the public backbone.
attacks: [gap, {bim: {records: 32}}, {hsj: {queries: 100, records: 8, sampling: subspace}}, entropy, span]
resolution: 128
