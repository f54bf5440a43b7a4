"""The optimizer's rules, in the order in which they run. Each is a pure function of one plan."""

from flowgraph.plan.node import Node
from flowgraph.plan.rules.aggregate_before_join import aggregate_before_join
from flowgraph.plan.rules.aggregate_panes import aggregate_panes
from flowgraph.plan.rules.fold_constants import fold_constants
from flowgraph.plan.rules.fuse_projections import fuse_projections
from flowgraph.plan.rules.join_on_equalities import join_on_equalities
from flowgraph.plan.rules.normalize_conditions import normalize_conditions
from flowgraph.plan.rules.order_keys import order_keys
from flowgraph.plan.rules.prune_columns import prune_columns
from flowgraph.plan.rules.push_filters import push_filters
from flowgraph.plan.rules.rewriting import Pass
from flowgraph.plan.rules.share_joins import share_joins
from flowgraph.plan.rules.share_subexpressions import share_subexpressions


def by_cost(root: Node) -> Node:
    """Holds the place of the choices that need statistics."""
    return root


RULES: tuple[Pass, ...] = (
    normalize_conditions,
    push_filters,
    join_on_equalities,
    prune_columns,
    by_cost,
    fuse_projections,
    aggregate_before_join,
    aggregate_panes,
    share_joins,
    fuse_projections,  # Those that the last three have made.
    fold_constants,
    normalize_conditions,  # Columns have moved, and with them the standard order.
    order_keys,
    fuse_projections,
    share_subexpressions,
)
