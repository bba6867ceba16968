"""Static analysis of an operation's depth and maximum cost, before execution."""

from typing import Any, NamedTuple

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    InlineFragmentNode,
    IntValueNode,
    OperationDefinitionNode,
    SelectionSetNode,
    VariableNode,
)

from ...core import limits
from ...core.errors import LimitExceeded

# A field costs 1 plus its weight, which reflects the work of resolving it. The executor charges the
# same costs during execution.
FIELD_WEIGHTS = {
    **dict.fromkeys(["conversation", "pinnedMessages", "contextBlocks", "continuation"], 10),
    **dict.fromkeys(["conversations", "messages", "branches", "compactions", "sourceMessages"], 50),
    **dict.fromkeys(["sourceBlocks", "skippedBlocks", "fidelity", "html"], 50),
    **dict.fromkeys(["context", "searchMessages", "promptTokensBefore", "promptTokensAfter"], 100),
    **dict.fromkeys(["tokenCount", "autoCompact"], 100),
    **dict.fromkeys(["export", "importConversations"], 5000),
}
PAGE_ARGUMENTS = ("first", "last")
_PAGED_FIELDS = ("branches", "conversations", "messages", "compactions", "sourceMessages")
_PAGED_FIELDS += ("missing", "unsupported", "omitted", "omissions")
DEFAULT_PAGE_SIZES = {
    **dict.fromkeys(_PAGED_FIELDS, limits.DEFAULT_PAGE_ITEMS),
    "searchMessages": 10,
}
# An introspection field can be resolved once for each field and argument of the schema.
_INTROSPECTION_MULTIPLIER = 400


class _Complexity(NamedTuple):
    depth: int = 0
    cost: int = 0


def create_depth_error() -> LimitExceeded:
    return LimitExceeded(
        f"The query is nested more than {limits.QUERY_DEPTH} levels deep. Split it into shallower "
        "queries."
    )


def check_complexity(document: DocumentNode, variables: dict[str, Any]) -> None:
    """Raise LimitExceeded if an operation of the validated `document` is too deep or costly."""
    fragments = {
        definition.name.value: definition
        for definition in document.definitions
        if isinstance(definition, FragmentDefinitionNode)
    }
    for definition in document.definitions:
        if not isinstance(definition, OperationDefinitionNode):
            continue
        defaults = {
            variable.variable.name.value: variable.default_value
            for variable in definition.variable_definitions or ()
        }
        complexity = _ComplexityAnalyzer(fragments, defaults | variables).measure_selection_set(
            definition.selection_set
        )
        if complexity.depth > limits.QUERY_DEPTH:
            raise create_depth_error()
        if complexity.cost > limits.QUERY_COST:
            raise LimitExceeded(
                f"The query's maximum cost is {complexity.cost:,} fields, but the limit is "
                f"{limits.QUERY_COST:,}. Request fewer fields or smaller pages."
            )


class _ComplexityAnalyzer:
    def __init__(
        self, fragments: dict[str, FragmentDefinitionNode], variables: dict[str, Any]
    ) -> None:
        self._fragments, self._variables = fragments, variables
        self._fragment_complexities: dict[str, _Complexity] = {}

    def measure_selection_set(self, selections: SelectionSetNode | None) -> _Complexity:
        parts = (
            [self._measure_selection(node) for node in selections.selections] if selections else []
        )
        return _Complexity(
            max((part.depth for part in parts), default=0), sum(part.cost for part in parts)
        )

    def _measure_selection(self, node: Any) -> _Complexity:
        if isinstance(node, InlineFragmentNode):
            return self.measure_selection_set(node.selection_set)
        name = node.name.value
        if isinstance(node, FragmentSpreadNode):
            if name not in self._fragment_complexities:
                self._fragment_complexities[name] = self.measure_selection_set(
                    self._fragments[name].selection_set
                )
            return self._fragment_complexities[name]
        children = self.measure_selection_set(node.selection_set)
        if name in ("__schema", "__type"):
            return _Complexity(1, 1 + children.cost * _INTROSPECTION_MULTIPLIER)
        return _Complexity(
            children.depth + 1,
            1 + FIELD_WEIGHTS.get(name, 0) + children.cost * self._get_page_size(node),
        )

    def _get_page_size(self, node: FieldNode) -> int:
        for argument in node.arguments or ():
            if argument.name.value in PAGE_ARGUMENTS:
                size: Any = argument.value
                if isinstance(size, VariableNode):
                    size = self._variables.get(size.name.value)
                size = int(size.value) if isinstance(size, IntValueNode) else size
                if isinstance(size, int | float):
                    return int(min(max(size, 1), limits.PAGE_ITEMS))
        return DEFAULT_PAGE_SIZES.get(node.name.value, 1)
