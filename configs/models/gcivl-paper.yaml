# swm train --config configs/models/gcivl-paper.yaml --data DATA.h5 --out DIR   (meant for a GPU)
model: gcivl
model_args: {latent_size: 512, hidden: 512, channels: 64}
batch_size: 256
learning_rate: 3e-4
steps: 100000
