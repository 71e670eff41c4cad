# For `make quickstart`. The record beside this file is measured: `make quickstart-baseline`.
# The threshold is a floor that holds whatever is recorded later.
scorer: yes
thresholds:
  shapes/objects: 70.0
