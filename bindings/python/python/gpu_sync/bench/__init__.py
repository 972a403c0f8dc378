"""Times calls from Python, beside the stock way to do each job: `python -m gpu_sync.bench`."""
