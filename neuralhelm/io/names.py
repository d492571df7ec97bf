"""The axis, the unit or the property that the name of a column or of an array stands for."""

import re

_UNITS = {
    "m": "m|metres?|meters?",
    "km": "km|kilometres?|kilometers?",
    "cm": "cm|centimetres?|centimeters?",
    "mm": "mm|millimetres?|millimeters?",
    "um": "[uµμ]m|microns?",
    "ft": "ft|feet",
}
_UNIT = "|".join(_UNITS.values())
_SUBJECT = "(source|receiver|shot|geophone|hydrophone|sensor|station|position|location|coordinate|point)s?"
_PREFIX = f"{_SUBJECT}|s|r|g|src|sou|rec|rcv|tx|rx|group|cdp|pos|loc|coords?"
_QUALIFIER = f"{_PREFIX}|axis|in|{_UNIT}"
_AXES = {
    "x": "x|easting|east|offset|distance|range|lateral|horizontal(distance)?",
    "y": "y|northing|north",
    "z": "z|depth|vertical",
}
_PROPERTIES = {
    "speed": "vp?|c|vel|velocity|velocities|speeds?|sos|slowness",
    "density": "rho|den|dens|density",
    "quality": "qp?|quality",
}
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_LONGEST_NAME = 60


def without_brackets(text: str) -> str:
    return _BRACKETS.sub(" ", text)


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


def axis_named(name: str) -> str | None:
    """The letter x, y or z, for names such as sx, xcoord and "Source depth (m)"."""
    if len(name) > _LONGEST_NAME or re.search(r"\bup|elev|height", name, re.IGNORECASE):
        return None
    letters, before, after = "".join(words_in(without_brackets(name))), f"({_PREFIX}){{0,3}}", f"({_QUALIFIER}){{0,3}}"
    axes = [axis for axis, names in _AXES.items() if re.fullmatch(f"{before}({names}){after}", letters)]
    return axes[0] if len(axes) == 1 else None


def unit_named(name: str) -> str | None:
    words = words_in(name)
    return next((unit for unit, names in _UNITS.items() if words and re.fullmatch(names, words[-1])), None)


def is_unit(cell: str) -> bool:
    return bool(re.fullmatch(rf"\(.*\)|\[.*\]|(in )?({_UNIT})|\w+/\w\S*", cell, re.IGNORECASE))


def property_named(name: str) -> str | None:
    """For the names of arrays, such as vp, c0 and model.rho_smooth."""
    words = words_in(re.split(r"[./]", name)[-1])
    return next((each for each, names in _PROPERTIES.items() if any(re.fullmatch(names, word) for word in words)), None)


def is_qualifier(word: str) -> bool:
    """Whether it is a word such as "source" or "metres", which can stand beside an axis but names none."""
    return not axis_named(word) and all(re.fullmatch(_QUALIFIER, each) for each in words_in(word))
