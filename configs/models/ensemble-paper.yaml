# swm train --config configs/models/ensemble-paper.yaml --data DATA.h5 --out DIR
model: ensemble
model_args: {members: 5, hidden: 200, depth: 4}
learning_rate: 1e-3
steps: 50000
