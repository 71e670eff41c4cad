format: 1
source: An example
protocol: standard
scorer: cosine
rows:
  pets/cats: 10
thresholds:
  pets/cats: 70%
tolerance: 0.5
max_drop:
  pets: 5.0
