"""One module for Parlons and one for each peer, all on the workloads of `driver`. `run.py` starts them."""
