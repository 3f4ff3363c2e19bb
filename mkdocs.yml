site_name: Hairpin
site_description: Train driving policies in minutes on a laptop, and find out whether they drive.
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: mkdocs
  highlightjs: false # it would be fetched from another host

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Concepts: concepts.md
  - Guides:
      - guides/training.md
      - guides/evaluation.md
      - guides/live.md
      - guides/papers.md
      - guides/own-maps.md
      - guides/traffic.md
      - guides/scenarios.md
      - guides/donkey.md
      - guides/planners.md
      - guides/imitation.md
      - guides/alphazero.md
      - guides/sb3.md
      - guides/simulators.md
      - guides/sweeps.md
      - guides/scale.md
      - guides/python.md
      - guides/own-code.md
      - guides/coming-from.md
  - Reference:
      - commands.md
      - settings.md
      - presets.md
      - suites.md
      - python.md
      - racing.md
      - traffic.md
      - scenarios.md
      - scenario_keys.md
      - rewards.md
      - sensors.md
      - maps.md
      - gymnasium.md
      - donkey.md
      - training.md
      - evaluation.md
      - metrics.md
      - routes.md
      - wosac.md
      - report.md
      - formats.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
