# For Zensical. `make docs` gathers the pages, and the files that they link to, in docs_dir.
site_name: lancefeed
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme:
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Start: README.md
  - Guides:
      - docs/guides/tables.md
      - docs/guides/images.md
      - docs/guides/sound-and-video.md
      - docs/guides/language-models.md
      - docs/guides/vision-language.md
      - docs/guides/robotics.md
      - docs/guides/recommenders.md
      - docs/guides/import.md
      - docs/guides/frameworks.md
      - docs/guides/resuming.md
      - docs/guides/multi-host.md
      - docs/guides/workers.md
      - docs/guides/curating.md
      - docs/guides/from-tfrecord.md
  - Reference:
      - docs/reference/opening.md
      - docs/reference/rows.md
      - docs/reference/batches.md
      - docs/reference/transforms.md
      - docs/reference/features.md
      - docs/reference/types.md
      - docs/reference/frameworks.md
      - docs/reference/position.md
      - docs/reference/inspecting.md
      - docs/reference/writing.md
      - docs/reference/sql.md
      - docs/reference/hosts.md
      - docs/reference/transports.md
      - docs/reference/commands.md
      - docs/reference/import.md
      - docs/reference/workers.md
      - docs/reference/protocol.md
  - The project:
      - docs/performance.md
      - docs/alternatives.md
      - docs/tested.md
      - CHANGELOG.md
      - docs/architecture.md
