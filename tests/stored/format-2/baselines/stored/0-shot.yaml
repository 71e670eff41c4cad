tolerance: 1.5
thresholds:
  shapes/all: 10
