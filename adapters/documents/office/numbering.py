"""Merging Word lists that share a definition.

Such lists share one counter in Word, but anydoc numbers each list separately.
"""

from .package import Element, append_child, get_attribute, remove_element

_LIST_ID_PATH = "{*}pPr/{*}numPr/{*}numId"


def merge_lists(body: Element, numbering: Element, styles: dict[str, Element]) -> None:
    """Move each numbered paragraph into the list that last restarted its definition's counter."""
    lists = {get_attribute(element, "numId"): element for element in numbering.iterfind("{*}num")}
    current_lists: dict[str, Element] = {}
    for properties in list(body.iterfind(".//{*}p/{*}pPr")):
        direct_id = properties.find("{*}numPr/{*}numId")
        list_id = (
            direct_id
            if direct_id is not None
            else _find_style_list_id(properties.find("{*}pStyle"), styles)
        )
        list_element = lists.get(get_attribute(list_id, "val"))
        # Merging would discard a list's level overrides.
        if (
            list_id is None
            or list_element is None
            or list_element.find("{*}lvlOverride/{*}lvl") is not None
        ):
            continue
        definition = get_attribute(list_element.find("{*}abstractNumId"), "val")
        if list_element.find("{*}lvlOverride/{*}startOverride") is not None:
            current_lists[definition] = list_element
        if (current := current_lists.setdefault(definition, list_element)) is not list_element:
            list_properties = properties.find("{*}numPr")
            list_properties = (
                append_child(properties, "numPr") if list_properties is None else list_properties
            )
            append_child(
                list_properties,
                "numId",
                None,
                **dict.fromkeys(list_id.keys(), get_attribute(current, "numId")),
            )
            if direct_id is not None:
                remove_element(direct_id)


def _find_style_list_id(
    style_reference: Element | None, styles: dict[str, Element]
) -> Element | None:
    seen: set[str] = set()
    while (style_id := get_attribute(style_reference, "val")) in styles and style_id not in seen:
        seen.add(style_id)
        if (list_id := styles[style_id].find(_LIST_ID_PATH)) is not None:
            return list_id
        style_reference = styles[style_id].find("{*}basedOn")
    return None
