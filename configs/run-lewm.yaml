# swm run --config configs/run-lewm.yaml: the demo with a baseline. Arguments of one phase go under its name.
out: runs/lewm-demo
model: lewm
steps: 2000
train:
  model_args: {latent_size: 8, sigreg_weight: 0.09}
