# swm train --config configs/models/gcbc-cpu.yaml --data DATA.h5 --out DIR
model: gcbc   # the class's defaults are its CPU size
steps: 2000
