# Figure 4: Stage 1 against Stages 1 and 2 on CelebA.
# docs/paper-choices.md states what the paper leaves open.
name: paper-figure4
grid:
  - backbone: facenet
    dataset: celeba
    size: 1000
    frozen: 300
smoothing: {sigma: [0, 0.01, 0.02, 0.04, 0.08, auto]}
access: labels
attacks: [gap, bim, hsj]
threshold: direct
records: 500
training: {epochs: 400}
