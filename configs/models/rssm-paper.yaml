# swm train --config configs/models/rssm-paper.yaml --data DATA.h5 --out DIR   (Dreamer's 12M size; meant for a GPU)
model: rssm
model_args: {recurrent: 2048, hidden: 256, groups: 32, classes: 16, channels: 16, latent_size: 256, frames: 64}
frameskip: 1
batch_size: 16
learning_rate: 4e-5
steps: 100000
