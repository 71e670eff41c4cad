# Published figures, in percent, as their authors printed them. None was measured by this project.
format: 1

sources:
  table-1:
    citation: Nulli et al. 2024, arXiv:2407.15487, Table 1
    protocol: paper
  table-2:
    citation: Nulli et al. 2024, arXiv:2407.15487, Table 2
    protocol: paper
  vl_compo:
    citation: github.com/ytaek-oh/vl_compo at 43e2eae, individual_results.csv
    # Inferred: it publishes no code, but its VG-Relation score for CLIP agrees with ARO's authors.
    protocol: standard

scorers:
  contrastive: {winoground: cosine, sugarcrepe: cosine, aro: cosine}
  generative: {winoground: mean-yes-logit, sugarcrepe: generate, aro: generate}

columns:
  T: winoground/text
  I: winoground/image
  G: winoground/group
  AO: sugarcrepe/add_obj
  AA: sugarcrepe/add_att
  RA: sugarcrepe/replace_att
  RO: sugarcrepe/replace_obj
  RR: sugarcrepe/replace_rel
  SA: sugarcrepe/swap_att
  SO: sugarcrepe/swap_obj
  C: aro/coco_order
  F: aro/flickr_order
  VG-A: aro/vg_attribution
  VG-R: aro/vg_relation

# `scores` follows the columns. `average` is its Avg.
#            T      I      G      AO     AA     RA     RO     RR     SA     SO     C      F      VG-A   VG-R
rows:
  - preset: vit-b-16
    source: table-1
    scores: [32.7,  12.5,  10.0,  89.2,  78.0,  85.9,  95.1,  69.0,  67.5,  63.0,  18.4,  34.3,  57.4,  22.1]
    average: 52.5
    caveat: F and VG-R look transposed, and the run probably used GELU on QuickGELU weights.
  - preset: vit-b-32
    source: table-1
    scores: [34.3,  10.8,  7.5,   87.1,  77.9,  82.6,  93.8,  68.9,  67.4,  60.2,  32.6,  39.5,  61.8,  46.1]
    average: 55.0
  - preset: bigg-clipa
    source: table-1
    scores: [34.0,  13.0,  10.3,  90.9,  85.5,  84.3,  96.9,  71.1,  75.2,  62.6,  30.4,  33.9,  59.3,  38.8]
    average: 56.2
  - preset: siglip-256
    source: table-1
    scores: [36.7,  15.2,  13.5,  90.5,  82.9,  85.7,  96.1,  69.9,  77.0,  68.2,  33.7,  40.0,  62.9,  37.7]
    average: 57.9
  - preset: so-siglip
    source: table-1
    scores: [38.0,  20.3,  15.8,  84.0,  84.6,  82.8,  96.1,  73.3,  76.8,  61.3,  37.9,  40.3,  65.1,  39.1]
    average: 58.2
  - preset: llava
    source: table-1
    generative: true
    scores: [20.1,  1.00,  0.01,  78.1,  62.8,  89.7,  94.1,  81.2,  69.3,  71.9,  78.9,  83.4,  61.0,  54.1]
    average: 60.4
    caveat: The authors' code and logs reproduce only the ARO cells.
  - preset: cogvlm
    source: table-1
    generative: true
    scores: [32.3,  1.00,  0.70,  79.7,  74.2,  91.4,  96.7,  82.5,  82.8,  71.5,  84.9,  87.5,  74.1,  67.5]
    average: 66.2
    caveat: The authors' code and logs reproduce none of these cells.
  - preset: llava
    mode: 1-shot-synthetic
    source: table-2
    generative: true
    scores: [21.0,  2.00,  0.70,  71.1,  61.9,  77.7,  89.5,  73.2,  64.7,  59.3,  79.3,  85.3,  58.8,  58.7]
    caveat: The authors' code and logs reproduce none of these cells.
  - preset: llava
    mode: 1-shot-real
    source: table-2
    generative: true
    scores: [26.0,  5.70,  2.10,  72.9,  61.1,  75.6,  89.5,  73.3,  65.0,  60.9,  81.8,  84.9,  63.6,  61.5]
    caveat: The authors used other real demonstrations.
  - preset: llava
    mode: 5-shot-synthetic
    source: table-2
    generative: true
    scores: [25.0,  5.00,  2.00,  75.8,  58.9,  81.2,  91.2,  80.1,  65.4,  59.7,  85.8,  88.8,  65.7,  65.3]
    caveat: The authors' code and logs reproduce only the ARO cells.
  - preset: llava
    mode: 5-shot-real
    source: table-2
    generative: true
    scores: [25.5,  4.70,  2.10,  74.7,  60.2,  84.0,  92.7,  80.5,  65.4,  61.7,  85.7,  89.1,  62.7,  63.1]
    caveat: The authors used other real demonstrations.
  - preset: siglip
    source: vl_compo
    scores: [33.00, 12.75, 10.25, 89.14, 83.82, 86.68, 95.34, 70.41, 71.47, 59.59, 33.05, 39.78, 55.98, 35.12]
    caveat: OpenCLIP's copy of the weights, and another draw of the Order captions.
  - preset: openai-vit-b-32
    source: vl_compo
    scores: [31.25, 11.00, 8.75,  77.21, 68.79, 80.08, 90.92, 69.20, 63.96, 61.22, 47.56, 59.56, 63.20, 59.90]
    caveat: Another draw of the Order captions.
