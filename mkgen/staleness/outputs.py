"""Compares a relation with the output that its record describes."""

from mkgen.context.node_context import NodeContext
from mkgen.database.transaction import TransactionScope
from mkgen.model.relation_name import RelationName, RelationType
from mkgen.state.build_record import BuildRecord


def compute_output_digest(context: NodeContext, is_ordered: bool = False) -> str:
    """Return "" if the node's relation does not exist."""
    if not context.existing_type:
        return ""
    return _compute_digest(context.session, context.relation, is_ordered)


def is_output_modified(session: TransactionScope, name: RelationName, record: BuildRecord) -> bool:
    if session.find_relation(name.key) is None:
        return False
    if record.view_sql:
        return session.database.views.find_record(record.key) is None
    return _compute_digest(session, name, record.is_ordered) != record.output_digest


def _compute_digest(session: TransactionScope, name: RelationName, is_ordered: bool) -> str:
    if session.find_relation_type(name.key) is RelationType.VIEW:
        return session.database.views.compute_definition_digest(name.key)
    return session.get_fingerprint(name, is_ordered=is_ordered).compute_digest()
