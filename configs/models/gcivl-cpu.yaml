# swm train --config configs/models/gcivl-cpu.yaml --data DATA.h5 --out DIR
model: gcivl   # the class's defaults are its CPU size
steps: 3000
