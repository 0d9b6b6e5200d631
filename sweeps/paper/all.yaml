# Every table and figure, each cell once.
# docs/paper-choices.md states what the paper leaves open.
name: paper-all
grid:
  # Tables 1 and 6, and Figures 2, 3 and 5
  - backbone: vgg19
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
    threshold: [direct, shadow]
  - backbone: vgg19
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: [0, 20, 35]
    threshold: shadow
  - backbone: vgg19
    dataset: cifar10
    size: [500, 1000]
    frozen: [0, 20, 35]
  - backbone: vgg19
    dataset: gtsrb
    size: [500, 1000]
    frozen: [0, 35]
  - backbone: vgg19
    dataset: gtsrb
    size: [500, 1000]
    frozen: 20
    smoothing.sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]
  - backbone: vgg19
    dataset: gtsrb
    size: 500
    frozen: 20
    defense: [{l1: 0.001}, {l2: 0.1}, {dp: {epsilon: 8}}]
  - backbone: vgg19
    dataset: gtsrb
    size: 100
    frozen: [0, 5, 10, 15, 20, 25, 30, 35]
  - backbone: vgg19
    dataset: gtsrb
    size: 500
    frozen: [5, 10, 15, 25, 30]
  # Table 2 and Figure 4
  - backbone: facenet
    dataset: celeba
    size: 1000
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
  - backbone: facenet
    dataset: celeba
    size: 1000
    frozen: 300
    smoothing.sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]
  # Tables 3, 5, 7, 8 and 9, and Figure 3
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
    threshold: [direct, shadow]
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: 1000
    frozen: scratch
    defense: selena
    threshold: [direct, shadow]
  - backbone: resnet18
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: [0, 20, 40, 50, 60]
    threshold: shadow
  - backbone: resnet18
    dataset: cifar10
    size: [500, 1000]
    frozen: [0, 20, 40, 50, 60]
  - backbone: resnet18
    dataset: gtsrb
    size: [500, 1000]
    frozen: [0, 20, 50, 60]
  - backbone: resnet18
    dataset: gtsrb
    size: [500, 1000]
    frozen: 40
    smoothing.sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]
  # Table 4 and Figure 3
  - backbone: swin_t
    dataset: [cifar10, gtsrb]
    size: [500, 1000]
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
    training.epochs: 900
  - backbone: swin_t
    dataset: cifar10
    size: [500, 1000]
    frozen: 30  # the paper's TL-2: the patch embedding and two blocks
    training.epochs: 900
  - backbone: swin_t
    dataset: gtsrb
    size: [500, 1000]
    frozen: 30
    smoothing.sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]
    training.epochs: 900
access: labels
attacks: [gap, bim, hsj, entropy]
threshold: direct
records: 500
training: {epochs: 400}
