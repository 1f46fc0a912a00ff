"""Libraries whose pools read one variable as they start, and can be neither asked nor resized."""

from .library import Library


class Tokenizers(Library):
    name = module = "tokenizers"
    by_mask = fixed = ("RAYON_NUM_THREADS",)


class Polars(Library):
    name = module = "polars"
    by_mask = fixed = ("POLARS_MAX_THREADS",)


class TensorFlow(Library):
    name = module = "tensorflow"
    by_mask = fixed = ("TF_NUM_INTRAOP_THREADS",)


class Jax(Library):
    name = module = "jax"
    by_mask = fixed = ("PJRT_NPROC",)
