# swm evaluate --config configs/evaluate-no-proposals.yaml: PushT by CEM alone
model: models/pusht
suite: configs/suites/pusht-colours.yaml
out: runs/no-proposals
plan: {propose: false}
