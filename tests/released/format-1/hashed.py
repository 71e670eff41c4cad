"""Models whose scores depend on their input alone, the same on every machine."""

import hashlib
import math


def numbers(text):
    return [byte - 128.0 for byte in hashlib.sha256(text.encode()).digest()[:4]]


class Contrastive:
    def encode_images(self, images):
        return [numbers(str(image.getpixel((image.width // 4,) * 2))) for image in images]

    def encode_texts(self, texts):
        return [numbers(text) for text in texts]


class Generative:
    def answer_log_probs(self, prompts, answers):
        shares = [(self._draw(prompt) + 129) / 258 for prompt in prompts]
        return [[math.log(share), math.log(1 - share)] for share in shares]

    def generate(self, prompts, max_new_tokens):
        choices = [("A", "B") if "A. " in prompt.text else ("Yes", "No") for prompt in prompts]
        return [pair[self._draw(p) > 0] for pair, p in zip(choices, prompts, strict=True)]

    def mean_logits(self, prompts, answer):
        return [self._draw(prompt) for prompt in prompts]

    @staticmethod
    def _draw(prompt):
        return numbers(prompt.text + "".join(picture.name for picture in prompt.pictures))[0]
