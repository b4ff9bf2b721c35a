# swm train --config configs/models/gciql-cpu.yaml --data DATA.h5 --out DIR
model: gciql   # the class's defaults are its CPU size
steps: 3000
