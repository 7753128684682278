# `pre-commit install` runs these before each commit, with the versions that `make test` installs.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
