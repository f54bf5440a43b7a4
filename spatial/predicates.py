"""The predicates on two geometries, by shapely's names."""

_SYMMETRIC = ("intersects", "disjoint", "touches", "crosses", "overlaps", "equals", "dwithin")
CONVERSE = {name: name for name in _SYMMETRIC}
"""What holds of b and a when a predicate holds of a and b."""
CONVERSE |= {"contains": "within", "within": "contains"}
CONVERSE |= {"covers": "covered_by", "covered_by": "covers"}

TAKES_BORDER = {"contains": False, "covers": True, "intersects": True}
"""Those that the H3 index answers for a region and a point, and whether the border counts."""

BY_SQL_NAME = {f"st_{name.replace('_', '')}": name for name in CONVERSE}
