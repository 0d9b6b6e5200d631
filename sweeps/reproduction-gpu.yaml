# Table 3's rows on 500 images at the paper's size, which one GPU can run. docs/reproduction.md has the results.
name: reproduction-gpu
grid: {backbone: resnet18, dataset: [cifar10, gtsrb], size: 500, frozen: [scratch, 0, 40, 50, 60]}
training: {epochs: 400}
# Like the paper's attacker, this hsj makes no use of the public backbone.
attacks: [gap, bim, {hsj: {records: 100, sampling: subspace}}, entropy, span]
