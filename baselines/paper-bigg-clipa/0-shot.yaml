source: >-
  Published, not measured: Nulli et al. 2024, arXiv:2407.15487, Table 1, less 1.5 points, or 4.0
  for Order, whose captions are another random draw, and for VG-Relation, where rare relations
  weigh as much as common ones.
protocol: paper
scorer: cosine
rows:
  winoground/text: 400
  winoground/image: 400
  winoground/group: 400
  sugarcrepe/add_obj: 2062
  sugarcrepe/add_att: 692
  sugarcrepe/replace_att: 788
  sugarcrepe/replace_obj: 1652
  sugarcrepe/replace_rel: 1406
  sugarcrepe/swap_att: 666
  sugarcrepe/swap_obj: 245
  aro/coco_order: 25010
  aro/flickr_order: 5000
  aro/vg_attribution: 28748
  aro/vg_relation: 23937
thresholds:
  winoground/text: 32.5         # published 34.0
  winoground/image: 11.5        # published 13.0
  winoground/group: 8.8         # published 10.3
  sugarcrepe/add_obj: 89.4      # published 90.9
  sugarcrepe/add_att: 84.0      # published 85.5
  sugarcrepe/replace_att: 82.8  # published 84.3
  sugarcrepe/replace_obj: 95.4  # published 96.9
  sugarcrepe/replace_rel: 69.6  # published 71.1
  sugarcrepe/swap_att: 73.7     # published 75.2
  sugarcrepe/swap_obj: 61.1     # published 62.6
  aro/coco_order: 26.4          # published 30.4
  aro/flickr_order: 29.9        # published 33.9
  aro/vg_attribution: 57.8      # published 59.3
  aro/vg_relation: 34.8         # published 38.8
