"""The ledger: one entry for each side effect, and the questions that are asked of it.

`entries.py` writes and lists them, and `keys.py` says how their values are hashed. `claims.py` answers a
driver, with `counts.py` for `Once` and `Total` and `pools.py` for the tools that those count together.
"""
