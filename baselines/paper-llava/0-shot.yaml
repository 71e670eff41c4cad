source: >-
  Published, not measured: Nulli et al. 2024, arXiv:2407.15487, Table 1, less 1.5 points, or 4.0
  for Order, whose captions are another random draw. The authors' code and logs reproduce only the
  ARO cells.
protocol: paper
scorer: generate
rows:
  aro/coco_order: 25010
  aro/flickr_order: 5000
  aro/vg_attribution: 28748
  aro/vg_relation: 23937
thresholds:
  aro/coco_order: 74.9          # published 78.9
  aro/flickr_order: 79.4        # published 83.4
  aro/vg_attribution: 59.5      # published 61.0
  aro/vg_relation: 52.6         # published 54.1
