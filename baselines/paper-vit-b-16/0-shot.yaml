source: >-
  Published, not measured: Nulli et al. 2024, arXiv:2407.15487, Table 1, less 4.0 points, because
  that run probably used GELU where these weights need QuickGELU. Flickr-Order and VG-Relation are
  left out, because their cells look transposed.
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
  aro/vg_attribution: 28748
thresholds:
  winoground/text: 28.7         # published 32.7
  winoground/image: 8.5         # published 12.5
  winoground/group: 6.0         # published 10.0
  sugarcrepe/add_obj: 85.2      # published 89.2
  sugarcrepe/add_att: 74.0      # published 78.0
  sugarcrepe/replace_att: 81.9  # published 85.9
  sugarcrepe/replace_obj: 91.1  # published 95.1
  sugarcrepe/replace_rel: 65.0  # published 69.0
  sugarcrepe/swap_att: 63.5     # published 67.5
  sugarcrepe/swap_obj: 59.0     # published 63.0
  aro/coco_order: 14.4          # published 18.4
  aro/vg_attribution: 53.4      # published 57.4
