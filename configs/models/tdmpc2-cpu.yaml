# swm train --config configs/models/tdmpc2-cpu.yaml --data DATA.h5 --out DIR
model: tdmpc2   # the class's defaults are its CPU size
steps: 2000
