"""Runs a one-pass plan, which may split any operator in any way, as a traced graph in place of the module's Python.

`matching` pairs the plan's operators with the graph's. `program` turns the pairs into steps on plain local tensors:
`operators` and `batch_norm` adapt a call to its shards, `routes` carries out a tensor's moves, and `weights` does so
for buckets of parameters in the background. `guards` refuses what a graph would leave out, with `python_state` to see a
value change.
"""
