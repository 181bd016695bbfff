"""A run's own report, and its model's card: python -m ... RUN."""

import os
import sys
from pathlib import Path

from mmgrpo.report.write import write_report

if __name__ == "__main__":
    os.nice(10)
    write_report([Path(sys.argv[1])])
