"""Every decision, and no I/O.

A *flow* is a generator that yields steps (ask the store, run the user's code, wait) and is sent what came
of each. The sync driver, the async driver and the simulation all carry out the same flows.
"""
