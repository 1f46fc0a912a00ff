"""Decompose a tall matrix on a local Dask cluster."""

import dask.array
from dask.distributed import Client

if __name__ == "__main__":
    with Client(dashboard_address=None):
        data = dask.array.random.default_rng(0).normal(size=(500_000, 200), chunks=(10_000, 200))
        print(dask.array.linalg.svd(data - data.mean(axis=0))[1].compute()[0])
