site_name: qjit
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
hooks: [.ci/site.py]
plugins: [search]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc]
validation:
  anchors: warn
not_in_nav: examples/*
nav:
  - Home: index.md
  - getting-started.md
  - from-catalyst.md
  - Guide:
      - compiling.md
      - quantum.md
      - classical.md
      - gradients.md
      - sizes.md
      - pytorch.md
      - methods.md
      - hardware.md
      - linear-algebra.md
      - mpi.md
      - inspecting.md
  - Reference:
      - api.md
      - docstrings.md
      - performance.md
      - limits.md
      - CHANGELOG.md
  - Internals:
      - CONTRIBUTING.md
      - architecture.md
      - runtime.md
      - back-ends.md
      - simulator.md
      - compatibility.md
