# `tltoolkit docs build` writes build/docs from docs/ and the stages, then runs MkDocs.
site_name: tltoolkit
docs_dir: build/docs
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, toc.integrate]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: { icon: material/weather-night, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: { icon: material/weather-sunny, name: Switch to light }
plugins: [search, offline]
hooks: [tltoolkit/site/glossary.py]
extra:
  polyfills: [assets/iframe-worker.js]
extra_css: [assets/tltoolkit.css, assets/figures.css, assets/wide-tables.css]
markdown_extensions:
  - admonition
  - attr_list
  - toc: { permalink: true }
  - pymdownx.details
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - pymdownx.tabbed: { alternate_style: true }
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
not_in_nav: /evidence/*
nav:
  - Home: index.md
  - Learn:
      - The walk-through: lessons/walkthrough.md
      - pipeline.md
      - choosing.md
      - fragments.md
      - stages/tensorize_wmma.md
      - stages/tensorize_mma.md
      - stages/tensorize_wgmma.md
      - stages/inject_fence_proxy.md
      - lessons/hopper.md
      - pitfalls.md
      - statements.md
      - verifying.md
      - The other stages:
          - stages/selection.md
          - stages/tensorize_matmuls.md
          - stages/alloc_var.md
          - stages/widen_lane_variables.md
          - stages/decouple_type_cast.md
          - stages/serialize_unsafe_loops.md
          - stages/merge_aliased_arguments.md
          - stages/retype_access_pointers.md
          - stages/keep_loads_ahead.md
          - stages/lower_async_copy.md
          - stages/zero_fill_as_words.md
          - stages/inject_warp_sync.md
          - stages/wrap_narrow_integers.md
      - The report: report.md
  - Use it on your code:
      - for-triton.md
      - for-tilelang.md
      - for-tvm.md
      - emulate.md
      - trace.md
      - inspect.md
      - check.md
      - sim.md
      - profile.md
      - findings.md
  - Evidence:
      - The matrix: evidence/index.md
      - faults.md
      - gpu.md
      - speed.md
  - Reference:
      - glossary.md
      - commands.md
      - api/index.md
      - Rules:
          - rules.md
          - hazards/proxy_fence.md
          - rules/proxy_fence.md
          - hazards/wgmma_fence.md
          - hazards/wgmma_wait.md
          - hazards/async_wait.md
          - hazards/address_space.md
          - hazards/divergent_barrier.md
          - hazards/warp_sync.md
          - rules/bad_mask.md
          - rules/misaligned.md
          - rules/out_of_bounds.md
          - rules/mbarrier.md
          - rules/shared_race.md
          - rules/global_race.md
          - rules/uninitialised.md
          - rules/cluster_lifetime.md
          - rules/undefined.md
          - rules/hang.md
          - rules/assertion.md
          - rules/bank_conflict.md
          - rules/uncoalesced.md
          - rules/expect.md
          - rules/forbid.md
      - memory-model.md
      - undefined.md
      - mapping.md
      - source-map.md
      - tvm-versions.md
      - kernels.md
      - claims.md
      - result-folders.md
      - Inside tltoolkit:
          - development.md
          - analysis.md
          - executor.md
