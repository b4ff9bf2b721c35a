# swm run --config configs/run-pusht.yaml: the default model on PushT, and its held-out colours
env: swm/PushT-v1
out: runs/pusht
suite: configs/suites/pusht-colours.yaml
