# swm run --config configs/run-pusht.yaml: how models/pusht was made, and its held-out colours
env: swm/PushT-v1
out: runs/pusht
suite: configs/suites/pusht-colours.yaml
