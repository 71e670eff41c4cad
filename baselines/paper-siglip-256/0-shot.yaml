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
  winoground/text: 35.2         # published 36.7
  winoground/image: 13.7        # published 15.2
  winoground/group: 12.0        # published 13.5
  sugarcrepe/add_obj: 89.0      # published 90.5
  sugarcrepe/add_att: 81.4      # published 82.9
  sugarcrepe/replace_att: 84.2  # published 85.7
  sugarcrepe/replace_obj: 94.6  # published 96.1
  sugarcrepe/replace_rel: 68.4  # published 69.9
  sugarcrepe/swap_att: 75.5     # published 77.0
  sugarcrepe/swap_obj: 66.7     # published 68.2
  aro/coco_order: 29.7          # published 33.7
  aro/flickr_order: 36.0        # published 40.0
  aro/vg_attribution: 61.4      # published 62.9
  aro/vg_relation: 33.7         # published 37.7
