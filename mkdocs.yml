# `make docs` builds the site, through docs/build.py. The order of its pages is in docs/.nav.yml.
site_name: Parlons
docs_dir: build/docs
# So that the site can be read from a folder, with no server.
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - { name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format "" }

plugins:
  - search
  - awesome-nav
  - mkdocstrings:
      handlers:
        python:
          paths: [protocols, platform, agents]
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            preload_modules: [parlons_protocols]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
