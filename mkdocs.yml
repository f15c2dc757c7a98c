site_name: qjit
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
hooks: [.ci/site.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [".ci/site.py:FencedExamples"]
            force_inspection: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            heading_level: 3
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
