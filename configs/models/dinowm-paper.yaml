# swm train --config configs/models/dinowm-paper.yaml --data DATA.h5 --out DIR   (meant for a GPU)
model: dinowm
model_args: {patches: 14, depth: 6, heads: 16, head_size: 64, hidden: 2048, dropout: 0.1, history: 3, residual: false}
batch_size: 32
learning_rate: 5e-4
steps: 100000
