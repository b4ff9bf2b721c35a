# swm collect --config configs/collect_pusht.yaml
env: swm/PushT-v1
out: data/pusht.h5
episodes: 6000
image_shape: 64
variation: ["*.color", block.scale]
variation_ranges: {block.scale: [25, 40]}
variation_values: {distractor.number: 0}
