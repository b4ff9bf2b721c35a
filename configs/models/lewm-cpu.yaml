# swm train --config configs/models/lewm-cpu.yaml --data DATA.h5 --out DIR
model: lewm   # the class's defaults are its CPU size
steps: 2000
