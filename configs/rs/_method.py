_model = dict(
    objectives=dict(puzzle=dict(type="Puzzle", domains=["source", "target"])),
    phases=dict(main=dict(statistics=["source"])),  # Shuffled clouds must not update batch norm.
)
