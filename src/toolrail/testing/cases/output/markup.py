"""HTML as a tree. A string can only become text or an attribute's value, never markup."""

from xml.etree.ElementTree import Element

from toolrail.display import plain


def tag(element_name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """`class_` and `aria_hidden` stand for `class` and `aria-hidden`. None is left out."""
    element = Element(element_name)
    for key, value in attributes.items():
        if value is not None:
            element.set(key.rstrip("_").replace("_", "-"), plain(str(value)))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + plain(child)
        elif child:
            element.text = (element.text or "") + plain(child)
    return element
