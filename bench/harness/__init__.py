"""Times deltastep beside its peers in one run. Start it with `bench/run`.

`timing` holds the method, and `search` finds each contender's fastest settings. `contenders/` has
a file for each implementation, and `workloads/` a file for each kind of work, with its targets.
A new workload is one more file there, its sections in `options`, and a name in `worker`.
A new op is a `Job` in `jobs/`, and its recipe in `bench/src/recipes`.
`zoo` prepares whole models to decode, and `readings` to read prompts. `cpu/` needs no GPU, and
`page/` writes the performance page.
"""
