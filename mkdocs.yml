site_name: jaxdet_input
site_description: The input pipeline for object detection in JAX.
# Pages link to one another's .html files, so that site/ also opens without a server.
use_directory_urls: false
exclude_docs: scripts/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/data.md
      - guides/bad_data.md
      - guides/recipes.md
      - guides/shapes.md
      - guides/checkpoints.md
      - guides/pods.md
      - guides/ops.md
      - guides/bottleneck.md
      - guides/annotations.md
      - guides/evaluation.md
      - guides/grain.md
      - guides/large_images.md
      - guides/tpu.md
      - guides/gke.md
      - guides/migrating.md
  - Reference:
      - reference/index.md
      - reference/pipeline.md
      - reference/batch.md
      - reference/sources.md
      - reference/formats.md
      - reference/gallery.md
      - reference/ops.md
      - reference/custom_ops.md
      - reference/recipes.md
      - reference/targets.md
      - reference/checkpoints.md
      - reference/tools.md
      - reference/grain.md
      - reference/configs.md
      - reference/commands.md
  - Background:
      - performance.md
      - limits.md
      - architecture.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.top, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [docs/scripts/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/scripts/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
