"""The model that the stored files are of. Its fingerprint covers this file, so never edit it."""

import os
import zlib


class Model:
    @staticmethod
    def fingerprint():
        return os.environ.get("STORED_DAMAGE", "none")

    def encode_images(self, images):
        return [[1.0, 0.0] for _ in images]

    def encode_texts(self, texts):
        damage = float(os.environ.get("STORED_DAMAGE", 0))
        return [[_number(text) + damage * _number(text[::-1]), 1.0] for text in texts]


def _number(text):
    return zlib.crc32(text.encode()) / 2**32
