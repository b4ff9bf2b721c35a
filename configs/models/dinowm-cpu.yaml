# swm train --config configs/models/dinowm-cpu.yaml --data DATA.h5 --out DIR
model: dinowm   # the class's defaults are its CPU size
steps: 2000
