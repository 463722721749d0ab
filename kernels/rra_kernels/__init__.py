"""From a traced recurrence to compiled code.

`symbols` traces Python into a `graph`. A `scan` is a recurrence over rows, written as such graphs.
`reference` runs one plainly, and `planning` runs it with the kernels that `cpu` and `gpu` generate.
`capture` compiles torch code, and shares the vector instructions of `simd` with `cpu`.
"""
