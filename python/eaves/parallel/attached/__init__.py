"""Attaches a plan to a module's parts, so that the module's own Python runs on every call.

`module` is what the user holds, and `engine` makes one call. `parts` finds the submodules that the plan names, and
`grid` the groups of ranks, each an `axis`.

- The batch: `batches` splits inputs and joins results, and `totals` completes means and sums over the ranks.
  `provenance` notices code that needs more than that.
- Features and tokens: `styles` splits linear layers and embeddings. The code between them sees DTensors (`tensors`),
  for which `kernels` has the operators that need a rule of ours. `interception` calls those and `totals`.
- Weights: `sharded` uses FSDP, and `replicated` reduces whole gradients. `clipping` and `state` span the ranks.
- Layers: `recompute`, `experts`, and `stages` for a pipeline, which `micro_batches` drives.

Gradients are summed over the ranks that split the batch or the context, and never averaged. So an activation's gradient
is the one that a single process has, and a tensor that those ranks all hold has a share of its gradient on each. Over
tensor-parallel ranks, such a tensor has its whole gradient on each.
"""
