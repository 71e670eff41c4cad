# The paper's five generated demonstrations. Their repository has no licence, so both the
# captions and the images are downloaded from it. The images are WebP, despite their names.
format: 1
base_url: https://raw.githubusercontent.com/HoeZey/vlm-compositionality/05f568adfcf4aee50d8e26f20333446694731791/fewshot/
captions: captions_dalle.json
sha256:
  captions_dalle.json: c5856e1b5f573337b94ea27cfab450b2d40eff7e7eadb1faf45344f08b82c13b
  images/zebra.jpg: aa8dcc8eb8495ba08e8b9188844f2ad2113837fac2e6b21c8161025c3af8707b
  images/pastries.jpg: 68e73feb66dc6324243a1079719c0d355dde7b9c8db4919410e93888bea54529
  images/windows.jpg: d7571aaa421fbdf01916866ac7193346ac1cdd7b724212ccaca5c4886c84e4e0
  images/woman.jpg: 748135c227b3729895c3a708ad0318f610c9cdb842524b199ac0ee8ebbad97b2
  images/dog.jpg: 074ee34229a558e1dbbad7438a8ce481a5e6528277874736b247aef36fc37ef7
