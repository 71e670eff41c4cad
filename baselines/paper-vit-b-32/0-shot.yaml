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
  winoground/text: 32.8         # published 34.3
  winoground/image: 9.3         # published 10.8
  winoground/group: 6.0         # published 7.5
  sugarcrepe/add_obj: 85.6      # published 87.1
  sugarcrepe/add_att: 76.4      # published 77.9
  sugarcrepe/replace_att: 81.1  # published 82.6
  sugarcrepe/replace_obj: 92.3  # published 93.8
  sugarcrepe/replace_rel: 67.4  # published 68.9
  sugarcrepe/swap_att: 65.9     # published 67.4
  sugarcrepe/swap_obj: 58.7     # published 60.2
  aro/coco_order: 28.6          # published 32.6
  aro/flickr_order: 35.5        # published 39.5
  aro/vg_attribution: 60.3      # published 61.8
  aro/vg_relation: 42.1         # published 46.1
