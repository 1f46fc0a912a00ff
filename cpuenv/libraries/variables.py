"""The catalog's variables, as the planner takes them."""

from ..policy.variables import Readers
from .catalog import LIBRARIES

READERS = Readers(
    **{kind: [n for each in LIBRARIES for n in getattr(each, kind)] for kind in Readers._fields}
)
COUNT_VARIABLES = READERS.counts
