# swm run --config configs/run-brittle.yaml: the demo with restyling off
out: runs/brittle
restyle: false
