"""Giving the kernels of torch.compile their cost, module and source line.

While Inductor writes a graph's Python wrapper, `work` describes each kernel and `codegen` puts a profiler range around
its call, named with that description. When the trace is saved, `events` turns those ranges into ordinary events.
"""

#: A range's name goes on with the description in base 64, a "#", and the counts of this call.
KERNEL = "eaves.kernel#"
#: The attribute of `torch._inductor` in which generated code leaves the block masks of flex attention.
MASKS = "eaves_block_masks"
