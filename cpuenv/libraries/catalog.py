"""The libraries that have a pool or a variable."""

from ..policy.variables import Variables
from .fixed import Jax, Polars, TensorFlow, Tokenizers
from .native import BLIS, MKL, AppleAccelerate, FlexiBLAS, OpenBLAS, OpenMP
from .numba import Numba
from .onnxruntime import OnnxRuntime
from .resizable import Arrow, NumExpr, OpenCV
from .torch import Torch

# Pools are set in this order. numba's start resets OpenMP, so it goes first.
LIBRARIES = (
    *(Numba, OpenMP, MKL, OpenBLAS, BLIS, FlexiBLAS, AppleAccelerate, NumExpr, OpenCV, Arrow),
    *(Torch, Tokenizers, Polars, TensorFlow, Jax, OnnxRuntime),
)
VARIABLES = Variables(
    **{kind: [n for each in LIBRARIES for n in getattr(each, kind)] for kind in Variables._fields}
)
COUNT_VARIABLES = VARIABLES.counts
