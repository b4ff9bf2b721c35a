# swm evaluate --config configs/evaluate-search.yaml: where the score halves
model: models/tworoom
out: runs/search
search: true
