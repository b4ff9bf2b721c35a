# swm train --config configs/models/pldm-cpu.yaml --data DATA.h5 --out DIR
model: pldm   # the class's defaults are its CPU size
steps: 2000
