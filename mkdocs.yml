site_name: bcimtl
site_description: Bayesian multitask learning for offline brain-computer interface analysis
theme:
  name: readthedocs
  highlightjs: false  # it would load from the network
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            inherited_members: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Using it:
      - tutorial.md
      - recordings.md
      - exports.md
      - events.md
      - decoder.md
      - effects.md
      - caps.md
      - pretrained.md
      - expected_accuracy.md
      - individual_differences.md
      - planning.md
      - continuous.md
      - graded.md
      - spellers.md
      - replay.md
      - ecosystem.md
      - models.md
      - studies.md
      - baselines.md
      - protocols.md
      - speller_studies.md
      - replay_studies.md
      - report.md
      - clusters.md
      - tables.md
  - The models:
      - overlay.md
      - sampler.md
      - mixture.md
      - discriminant.md
  - Measurements:
      - accuracy.md
      - speed.md
      - benchmarks.md
      - thesis.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/api.md
      - data.md
      - features.md
      - model_files.md
      - changelog.md
  - Public data sets:
      - datasets/physionet.md
      - datasets/ssvep_exoskeleton.md
      - datasets/ssvep_speller.md
      - datasets/cvep.md
      - datasets/muse_p300.md
      - datasets/p300_speller.md
      - datasets/picture_matching.md
      - datasets/eegmat.md
      - datasets/keirn_aunon.md
      - datasets/osman.md
      - datasets/moabb.md
      - datasets/landmine.md
      - datasets/school.md
  - Development:
      - architecture.md
      - contributing.md
      - new_paradigm.md
      - file_format.md
