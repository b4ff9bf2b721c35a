site_name: stable_worldmodel
site_description: Collect domain-randomized rollouts, train world models, benchmark them out of distribution.
use_directory_urls: false  # so that the site also works from a folder

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]

validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - glossary.md
      - migrating.md
  - Envs:
      - world.md
      - envs.md
      - pusht-tworoom.md
      - flat-scenes.md
      - mujoco.md
      - mujoco-task.md
      - rendering.md
      - new-env.md
      - shifts.md
  - Data:
      - datasets.md
      - importing.md
      - format.md
  - Models:
      - training.md
      - models.md
      - planning.md
  - Experiments:
      - evaluation.md
      - grids.md
  - Benchmarks:
      - results.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/envs.md
      - reference/data.md
      - reference/models.md
      - reference/evaluation.md
      - architecture.md
