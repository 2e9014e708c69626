# The 15 tasks of Mahjoub et al. 2025, at the default settings.
algorithms: [mat_novelty]
tasks:
  - jumanji_rware/tiny-4ag
  - jumanji_rware/tiny-4ag-hard
  - jumanji_rware/small-4ag-hard
  - jumanji_rware/medium-4ag-hard
  - jumanji_rware/large-4ag-hard
  - jumanji_rware/xlarge-4ag-hard
seeds: [12, 13, 14]
also:
  - tasks:
      - jumanji_rware/tiny-2ag
      - jumanji_rware/tiny-2ag-hard
      - jumanji_rware/small-4ag
      - jumanji_rware/medium-4ag
      - jumanji_rware/medium-6ag
      - jumanji_rware/large-4ag
      - jumanji_rware/large-8ag
      - jumanji_rware/large-8ag-hard
      - jumanji_rware/xlarge-4ag
    seeds: [12]
