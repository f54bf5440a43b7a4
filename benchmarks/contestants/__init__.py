"""A module a contestant, with a function for each workload that it enters.

A peer's module runs in the peer's own environment, so it imports neither flowgraph nor the harness.
"""

PUBLISHED_BEFORE = "2027-01-02"
"""Pins whatever the peers below depend on."""

_BYTEWAX = ("bytewax==0.21.1", "msgspec")
CONTESTANTS: dict[str, tuple[str, ...]] = {
    # With nothing listed, it runs in the project's environment.
    "flowgraph": (),
    "by_hand": (),
    "duckdb": (),
    "shapely": (),
    "confluent_kafka": (),
    "bytewax": _BYTEWAX,
    "bytewax_by_hand": _BYTEWAX,
    "bytewax_kafka": (*_BYTEWAX, "confluent-kafka", "prometheus-client", "fastavro", "requests"),
    "quixstreams": ("quixstreams==3.28.1", "msgspec"),
    "pathway": ("pathway==0.33.0", "opentelemetry-sdk==1.39.1"),
    "flink": ("apache-flink==2.3.0",),
    "csp": ("csp==0.19.1",),
    "reactivex": ("reactivex==6.2.0", "msgspec"),
    "geoindex": ("geoindex-rs==0.2.1", "shapely", "pyarrow"),
    "numba_celltree": ("numba_celltree==0.4.2",),
}
