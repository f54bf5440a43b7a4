"""The logical plan: what each query computes, and the one graph that all of them share."""
