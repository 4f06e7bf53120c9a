site_name: tune_resume
site_description: Resume Ray Tune and RLlib experiments from their path alone.
site_dir: build/site

theme:
  name: material
  font: false  # the theme would load its fonts from the web
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

# `mkdocs build --strict` turns each of these warnings into a failure.
validation:
  omitted_files: warn
  not_found: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]  # the source is read and not imported, so the build needs no Ray
          options:
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/run.md
      - guides/functions.md
      - guides/rllib-state.md
      - guides/supervised.md
      - guides/loops.md
      - guides/check.md
      - guides/recorded.md
      - guides/job-schedulers.md
      - guides/storage.md
      - guides/trackers.md
      - guides/metrics.md
      - guides/command.md
      - guides/recipes.md
      - guides/going-back.md
      - guides/trained.md
      - guides/export.md
      - guides/months-later.md
  - reference.md
  - limits.md
  - Development:
      - dev/architecture.md
      - dev/record.md
      - dev/testing.md
      - dev/coverage.md
      - dev/benchmarks.md
