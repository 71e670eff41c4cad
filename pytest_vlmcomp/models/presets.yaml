# The built-in presets. A project's evals/models.yaml has the same format.

siglip:
  model: hf:google/siglip-base-patch16-224
  kind: contrastive

# Image splitting turns one photo into about 860 tokens instead of 67. Asked to choose between
# captions A and B, SmolVLM answers B to every prompt, so it is asked about one caption at a time.
smolvlm:
  model: hf:HuggingFaceTB/SmolVLM-256M-Instruct
  kind: generative
  scorer: yes
  processor_options: {do_image_splitting: false}

smolvlm-500m:
  model: hf:HuggingFaceTB/SmolVLM-500M-Instruct
  kind: generative
  scorer: yes
  processor_options: {do_image_splitting: false}

llava:
  model: hf:llava-hf/llava-1.5-7b-hf
  kind: generative
  raw_paper_prompts: true

# Its remote code does not generate on current transformers, so a server has to run it.
cogvlm:
  model: openai:cogvlm
  max_images: 1

# The paper's five contrastive models. It names no tags: these are inferred from its scores.
vit-b-16:
  model: open_clip:ViT-B-16/dfn2b
vit-b-32:
  model: open_clip:ViT-B-32/laion2b_s34b_b79k
bigg-clipa:
  model: open_clip:ViT-bigG-14-CLIPA/datacomp1b
siglip-256:
  model: open_clip:ViT-L-16-SigLIP-256/webli
so-siglip:
  model: open_clip:ViT-SO400M-14-SigLIP/webli

openai-vit-b-32:
  model: open_clip:ViT-B-32/openai
