source: >-
  Published, not measured: Nulli et al. 2024, arXiv:2407.15487, Table 2, less 4.0 points, because
  the demonstrations' letters are drawn once per run here and for each query there. The authors'
  code and logs reproduce only the ARO cells.
protocol: paper
scorer: generate
rows:
  aro/coco_order: 25010
  aro/flickr_order: 5000
  aro/vg_attribution: 28748
  aro/vg_relation: 23937
thresholds:
  aro/coco_order: 81.8          # published 85.8
  aro/flickr_order: 84.8        # published 88.8
  aro/vg_attribution: 61.7      # published 65.7
  aro/vg_relation: 61.3         # published 65.3
