# The hooks run the tools in .venv (`make install`), so they need no network and match CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: import-linter
        name: import order
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: ^(pcda/.*\.pyi?|pyproject\.toml)$
        pass_filenames: false
