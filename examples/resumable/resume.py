"""Finish the experiment, from any folder: python resume.py ~/ray_results/resumable"""

import sys

from tune_resume import safe_restore

results = safe_restore(sys.argv[1]).fit()
for result in results:
    print(result.path, result.error or f"finished at iteration {result.metrics['training_iteration']}")
sys.exit(1 if results.errors else 0)
