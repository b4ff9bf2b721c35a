# swm train --config configs/models/pldm-paper.yaml --data DATA.h5 --out DIR   (meant for a GPU, and collect_pusht_224.yaml)
model: pldm
model_args: {encoder: vit, patch: 14, encoder_depth: 12, encoder_heads: 3, latent_size: 192, width: 192,
  depth: 6, heads: 16, head_size: 64, hidden: 2048, dropout: 0.1, residual: false, inverse_dynamics: 0}
batch_size: 128
learning_rate: 5e-5
steps: 100000
