# swm train --config configs/models/rssm-cpu.yaml --data DATA.h5 --out DIR
model: rssm   # the class's defaults are its CPU size
steps: 2000
