"""Train from a checkout: python benchmarl/run.py algorithm=mat task=rware/tiny-4ag-hard"""

import sys

from marl_curiosity.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
