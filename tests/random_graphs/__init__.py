"""Seeded random models, and LiteRT as the judge of what the interpreter and the passes make of them.

    cd tests
    python -m random_graphs 0 20000     # judge these seeds, and print the counts
    python -m random_graphs --show 17   # shrink one seed's fault, and print its model

A model grows by steps. A step is a function in any file of `steps/`, which are all found by themselves:

    @step(weight=2)
    def negate_twice(sketch):
        x = sketch.pick()
        return sketch.op("NEG", sketch.op(sketch.slip("NEG", "ABS"), x))

It takes values from the `Sketch`, adds operators, and returns what later steps may use. It states each result's
shape itself, so that nothing here leans on the inference under test. `slip` makes the near misses. Results should
stay near 1 in size, and only an `exact` value may meet a threshold, or rounding alone would look like a fault.
"""
