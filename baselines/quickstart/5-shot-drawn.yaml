# For `make quickstart`. The record beside this file is measured: `make quickstart-baseline`.
# So few rows give the paired test little power, so a floor well above chance backs it up.
scorer: yes
thresholds:
  shapes/objects: 70.0
