name: dida
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
