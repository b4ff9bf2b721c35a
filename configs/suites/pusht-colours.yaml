# swm evaluate --model models/pusht --suite configs/suites/pusht-colours.yaml --out runs/colours
env: swm/PushT-v1
episodes: 200
scenarios:
  - {name: held-out background.color, variation_held_out: background.color}
  - {name: held-out goal.color, variation_held_out: goal.color}
  - {name: held-out block.color, variation_held_out: block.color}
  - {name: held-out agent.color, variation_held_out: agent.color}
  - {name: held-out colours, variation_held_out: [background.color, goal.color, block.color, agent.color]}
