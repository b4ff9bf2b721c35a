# swm collect --config configs/collect_pusht_224.yaml: data for the paper-size models
env: swm/PushT-v1
out: data/pusht-224.h5
episodes: 6000
image_shape: 224
variation: "*.color"
