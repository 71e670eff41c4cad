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
  winoground/text: 36.5         # published 38.0
  winoground/image: 18.8        # published 20.3
  winoground/group: 14.3        # published 15.8
  sugarcrepe/add_obj: 82.5      # published 84.0
  sugarcrepe/add_att: 83.1      # published 84.6
  sugarcrepe/replace_att: 81.3  # published 82.8
  sugarcrepe/replace_obj: 94.6  # published 96.1
  sugarcrepe/replace_rel: 71.8  # published 73.3
  sugarcrepe/swap_att: 75.3     # published 76.8
  sugarcrepe/swap_obj: 59.8     # published 61.3
  aro/coco_order: 33.9          # published 37.9
  aro/flickr_order: 36.3        # published 40.3
  aro/vg_attribution: 63.6      # published 65.1
  aro/vg_relation: 35.1         # published 39.1
