site_name: marl_curiosity
use_directory_urls: false  # so that the site also opens from the file system
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  mkdocs_hooks.py
  __pycache__/
  !/source/.ci/
not_in_nav: /source/
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false  # the default fonts load from another host
  features: [navigation.sections, content.code.copy]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # parse the source, and import nothing
            docstring_options: {warnings: false}
            filters: ["!^_"]
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Overview: index.md
  - Getting started:
      - Installation: installation.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - Guides:
      - Running experiments: running.md
      - Resuming and evaluating: runs.md
      - One run on several processes: ranks.md
      - Inspecting a policy: inspecting.md
      - Exporting a policy: exporting.md
      - Sweeps: sweeps.md
      - Tuning: tuning.md
      - Comparing: comparing.md
      - Weights & Biases: wandb.md
      - Extending: extending.md
  - Methods:
      - MAT: mat.md
      - Auxiliary heads for MAT: auxiliary_heads.md
      - Sable: sable.md
      - Normalised MAPPO: mappo_norm.md
      - HAPPO: happo.md
      - Credit assignment: credit_assignment.md
      - TransMix: transmix.md
      - MADT: madt.md
      - Offline mechanisms: offline.md
      - Trajectory Transformer: tt.md
      - The survey's systems: survey.md
      - Curiosity:
          - Common options: curiosity.md
          - Novelty and self-imitation: novelty.md
          - ICM: icm.md
          - RND: rnd.md
          - E3B: e3b.md
      - Sequence models:
          - Common options: memory.md
          - GTrXL: gtrxl.md
          - ATM: atm.md
          - UPDeT: updet.md
  - Environments:
      - RWARE: rware.md
      - SMAClite: smaclite.md
      - Level-Based Foraging: lbf.md
      - Other tasks: tasks.md
      - Several tasks at once: task_lists.md
  - Measurements:
      - Results: results.md
      - Does MAT need curiosity?: paper.md
      - Speed: speed.md
      - Leaderboard: leaderboard.html
  - Reference:
      - API: api.md
      - Architecture: architecture.md
      - References: references.md
      - Changelog: changelog.md
