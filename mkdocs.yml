site_name: pcda
site_description: Unsupervised domain adaptation on 3D point clouds
site_dir: build/site
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # static analysis only, so the build does not import torch
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            show_submodules: true

nav:
  - Home: index.md
  - Guides:
      - walkthrough.md
      - bins.md
      - scenes.md
      - labelling.md
      - predicting.md
      - python.md
      - extending.md
  - Reference:
      - files.md
      - runs.md
      - configs.md
      - encoders.md
      - architecture.md
      - mmengine.md
      - formats.md
  - Methods:
      - methods/recommended.md
      - methods/glrv.md
      - methods/learnable.md
      - methods/dann.md
      - methods/pointdan.md
      - methods/rotation.md
      - methods/rs.md
      - methods/resort.md
      - methods/defrec.md
      - methods/defrec_pcm.md
      - methods/gast.md
      - methods/metasets.md
      - methods/source_free.md
      - methods/adabn.md
      - methods/shot.md
  - Evaluation:
      - benchmarks.md
      - sweeps.md
      - results.md
      - speed.md
  - API:
      - api/entry_points.md
      - api/core.md
      - api/data.md
      - api/transforms.md
      - api/models.md
      - api/objectives.md
      - api/engine.md
