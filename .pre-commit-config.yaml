repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy, clang-format, clang-tidy and the includes
        entry: make lint
        language: system
        pass_filenames: false
        types_or: [python, c++, cuda]
