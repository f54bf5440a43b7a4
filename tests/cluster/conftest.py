"""The tests in `inside` start Ray, and so are collected only when they are named:

python -m benchmarks.isolation pytest tests/cluster/inside
"""

collect_ignore = ["inside"]
