"""Reading a PDF page's annotations: form values, free text and comments."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pypdfium2 import PdfPage, raw

from ..markup import format_checkbox, format_placeholder
from .characters import Box

_CHECKABLE_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICE_FIELDS = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_INVISIBLE_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW


class Annotation(NamedTuple):
    text: str
    # The field name, which is the label if no text is adjacent.
    name: str
    box: Box


def read_annotations(page: PdfPage) -> Iterator[Annotation]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        text, name = _read_text_and_name(page.formenv, annotation)
        box = raw.FS_RECTF()
        raw.FPDFAnnot_GetRect(annotation, box)
        if text and not raw.FPDFAnnot_GetFlags(annotation) & _INVISIBLE_FLAGS:
            yield Annotation(text, name, Box(box.left, box.bottom, box.right, box.top))
        raw.FPDFPage_CloseAnnot(annotation)


def _read_text_and_name(form: Any, annotation: Any) -> tuple[str, str]:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_WIDGET:
        name = _read_string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
        name = name or _read_string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
        return _read_field_value(form, annotation), name
    text = _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if not text or kind in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
        return "", ""
    return text if kind == raw.FPDF_ANNOT_FREETEXT else format_placeholder("Comment", text), ""


def _read_field_value(form: Any, widget: Any) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    if kind in _CHECKABLE_FIELDS:
        # Prefer the appearance state. `IsChecked` requires an appearance stream for each state.
        state = _read_string(raw.FPDFAnnot_GetStringValue, widget, b"AS")
        return format_checkbox(
            state != "Off" if state else bool(raw.FPDFAnnot_IsChecked(form, widget))
        )
    if kind in _CHOICE_FIELDS:
        labels = [
            _read_string(raw.FPDFAnnot_GetOptionLabel, form, widget, option)
            for option in range(raw.FPDFAnnot_GetOptionCount(form, widget))
            if raw.FPDFAnnot_IsOptionSelected(form, widget, option)
        ]
        if labels:
            return ", ".join(labels)
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return "[Signature]" if raw.FPDFAnnot_HasKey(widget, b"V") else ""
    if kind < 0:  # The form does not list this field, as in merged PDFs.
        return _read_string(raw.FPDFAnnot_GetStringValue, widget, b"V")
    if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    return _read_string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _read_string(getter: Callable[..., int], *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = (raw.FPDF_WCHAR * (size // 2))()
    getter(*arguments, buffer, size)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())
