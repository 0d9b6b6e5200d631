# Table 2: Stage 1 with FaceNet on CelebA.
# docs/paper-choices.md states what the paper leaves open.
name: paper-table2
grid:
  - backbone: facenet
    dataset: celeba
    size: 1000
    frozen: scratch
    defense: [none, {l1: 0.001}, {l2: 0.1}]
  - backbone: facenet
    dataset: celeba
    size: 1000
    frozen: 300
access: labels
attacks: [gap, bim, hsj]
threshold: direct
records: 500
training: {epochs: 400}
