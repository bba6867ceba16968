"""Selecting the active branch of an export that stores edits and retries as a message tree."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import InvalidInput, describe_type
from .fields import JsonObject, require_object, require_string
from .times import pop_time


def select_active_nodes(
    tree: Any, leaf: Any, *, tree_field: str = "mapping", parent_field: str = "parent"
) -> list[JsonObject]:
    """Return the nodes from the root to `leaf`, or to the newest leaf if `leaf` is unknown."""
    if not isinstance(tree, dict):
        raise InvalidInput(
            f"`{tree_field}` must be an object of message nodes, but is {describe_type(tree)}."
        )
    nodes = {key: require_object(node) for key, node in tree.items()}
    parents = {key: require_string(node.get(parent_field)) for key, node in nodes.items()}
    keys = trace_branch(
        parents, leaf if require_string(leaf) in nodes else _find_newest_leaf(nodes, parents)
    )
    if (
        keys
        and (root_parent := parents[keys[0]])
        and root_parent not in nodes
        and "" in parents.values()
    ):
        raise InvalidInput(
            f"The parent message {root_parent[:80]!r} is missing from `{tree_field}`. "
            "Export the conversation again."
        )
    return [nodes[key] for key in keys]


def trace_branch(parents: Mapping[str, str], leaf: str) -> list[str]:
    """Return the ids from the root to `leaf`. A cycle is followed once."""
    path: dict[str, None] = {}
    while leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))


def _find_newest_leaf(nodes: dict[str, JsonObject], parents: dict[str, str]) -> str:
    def get_node_time(key: str) -> float:
        time = pop_time({**require_object(nodes[key].get("message", nodes[key]))})
        return time.timestamp() if time else 0

    parent_ids = set(parents.values())
    leaves = [key for key in nodes if key not in parent_ids] or list(nodes)
    return max(reversed(leaves), key=get_node_time, default="")
