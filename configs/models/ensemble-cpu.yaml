# swm train --config configs/models/ensemble-cpu.yaml --data DATA.h5 --out DIR
model: ensemble   # the class's defaults are its CPU size
steps: 4000
