# swm train --config configs/models/tdmpc2-paper.yaml --data DATA.h5 --out DIR   (meant for a GPU)
model: tdmpc2
model_args: {latent_size: 512, hidden: 512, critics: 5, channels: 32}
batch_size: 256
learning_rate: 3e-4
steps: 100000
