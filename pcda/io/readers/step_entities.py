"""Queries and edits of the entity graph of a STEP file.

cascadio exposes neither visibility, external references nor float64 coordinates, so these are
handled in the text before it is tessellated.
"""

import re
from collections.abc import Iterable

import numpy as np

from pcda.errors import PcdaError, require
from pcda.io.readers.shape import Array

STRING, COMMENT = r"'[^']*'?", r"/\*.*?(?:\*/|\Z)"
STATEMENT_PATTERN = re.compile(rf"(?:{STRING}|{COMMENT}|[^;'/]+|/)++;?", re.DOTALL)
IGNORED_TEXT_PATTERN = re.compile(rf"('){STRING[1:]}|{COMMENT}|\s+", re.DOTALL)
REFERENCE_PATTERN = re.compile(r"#\d+")
# Matches `TYPE('',(items),context)`, and the same attributes in a complex entity.
REPRESENTATION_PATTERN = re.compile(r"REPRESENTATION\([^(]*\(([#\d,]*)\),(#\d+)\)")
STYLED_ITEM_PATTERN = re.compile(r"STYLED_ITEM\([^(]*\((?:[^()]|\([^()]*\))*\),(#\d+)")
POINT_PATTERN = re.compile(r"CARTESIAN_POINT\([^(]*\(([^,]+),([^,]+),([^,]+)\)\)")
CAD_FILE_PATTERN = re.compile(
    r"'([^']+\.(?:stp[zx]?|step|p21|jt|igs|iges|x_t|prt|ipt|iam|sldprt|sldasm|catpart|catproduct))'",
    re.IGNORECASE,
)
DOCUMENT_TYPES = ("DOCUMENT_FILE(", "APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT(")
FACE_TYPES = ("ADVANCED_FACE(", "FACE_SURFACE(")
SHELL_TYPES = ("CLOSED_SHELL(", "OPEN_SHELL(")
INSTANCE_STYLE_TYPES = ("CONTEXT_DEPENDENT_OVER_RIDING", "PRESENTATION_STYLE_BY_CONTEXT(")
METERS_PER_SI_PREFIX = {"KILO": 1e3, "DECI": 0.1, "CENTI": 0.01, "MILLI": 1e-3, "MICRO": 1e-6}


class EntityGraph:
    """The entities of a STEP file, by their ID.

    Args:
        text: The decoded file.

    Attributes:
        entities: The definition for each ID such as `"#12"`, without whitespace and comments, and
            with every string emptied.
    """

    def __init__(self, text: str) -> None:
        self._statements: list[str] = STATEMENT_PATTERN.findall(text)
        self._statement_indices: dict[str, int] = {}
        self.entities: dict[str, str] = {}
        for index, statement in enumerate(self._statements):
            entity_id, _, definition = IGNORED_TEXT_PATTERN.sub(r"\1\1", statement).partition("=")
            if definition:
                self.entities[entity_id] = definition.removesuffix(";")
                self._statement_indices[entity_id] = index

    def to_bytes(self) -> bytes:
        """Return the file with all edits applied."""
        return "".join(self._statements).encode()

    def find_external_files(self) -> list[str]:
        """Return the sorted names of the other CAD files that contain parts of this assembly."""
        names = set()
        for entity_id, definition in self.entities.items():
            if definition.startswith(DOCUMENT_TYPES):
                statement = self._statements[self._statement_indices[entity_id]]
                names.update(CAD_FILE_PATTERN.findall(statement.replace("\n", "")))
        return sorted(names)

    def count_faces(self) -> tuple[int, int]:
        """Return the total number of B-rep faces, and the number in the smallest shell."""
        items = [item for _, items, _ in self._list_shapes() for item in items]
        # A representation of single faces is the target of an annotation, not a body.
        items = [item for item in items if not self.entities.get(item, "").startswith(FACE_TYPES)]
        definitions = [self.entities[entity_id] for entity_id in self._find_descendants(items)]
        shell_sizes = [text.count("#") for text in definitions if text.startswith(SHELL_TYPES)]
        return sum(text.startswith(FACE_TYPES) for text in definitions), min(shell_sizes, default=0)

    def remove_hidden_bodies(self) -> None:
        """Remove the bodies that an `INVISIBILITY` entity hides, unless it hides all of them."""
        hidden = self._find_hidden_entities()
        if not hidden:
            return
        visible_items = {}
        for shape, items, _ in self._list_shapes():
            visible_items[shape] = [
                item
                for item in items
                if not (self._is_body(item) and (shape in hidden or self._is_hidden(item, hidden)))
            ]
        if not any(self._has_faces(item) for items in visible_items.values() for item in items):
            return
        for shape, items, context in self._list_shapes():
            if visible_items[shape] != items:
                attributes = f"REPRESENTATION('',({','.join(visible_items[shape])}),{context})"
                self._set_entity(
                    shape, REPRESENTATION_PATTERN.sub(attributes, self.entities[shape])
                )

    def subtract_origin(self, origin: Array) -> None:
        """Translate the bodies and placements that are nearer to `origin` than to zero.

        Args:
            origin: The new origin in meters, shape `[3]`.
        """
        translated: dict[str, Array] = {}
        for _, items, context in self._list_shapes():
            offset = origin / self._get_context_unit(context)
            for item in items:
                points = {
                    entity_id: np.array(match.groups(), np.float64)
                    for entity_id in self._find_descendants([item])
                    if (match := POINT_PATTERN.match(self.entities[entity_id]))
                }
                center = np.median(list(points.values()), axis=0) if points else np.zeros(3)
                if np.linalg.norm(center - offset) < np.linalg.norm(center):
                    translated.update({key: point - offset for key, point in points.items()})
        for entity_id, point in translated.items():
            coordinates = ",".join(f"{value:.15E}" for value in point)
            self._set_entity(entity_id, f"CARTESIAN_POINT('',({coordinates}))")

    def _set_entity(self, entity_id: str, definition: str) -> None:
        self.entities[entity_id] = definition
        self._statements[self._statement_indices[entity_id]] = f"\n{entity_id}={definition};"

    def _get_references(self, entity_id: str) -> list[str]:
        """Return the direct references of an entity. OpenCASCADE reports undefined ones."""
        references = REFERENCE_PATTERN.findall(self.entities.get(entity_id, ""))
        return [reference for reference in references if reference in self.entities]

    def _find_descendants(self, roots: Iterable[str]) -> set[str]:
        """Return `roots` and what they refer to, without entering other representations."""
        visited, stack = set(), [root for root in roots if root in self.entities]
        while stack:
            entity_id = stack.pop()
            if entity_id not in visited and "REPRESENTATION(" not in self.entities[entity_id]:
                visited.add(entity_id)
                stack += self._get_references(entity_id)
        return visited

    def _list_shapes(self) -> list[tuple[str, list[str], str]]:
        """Return the ID, the items and the context of each shape representation."""
        shapes = []
        for entity_id, definition in self.entities.items():
            is_shape = "SHAPE_REPRESENTATION(" in definition
            if is_shape and (match := REPRESENTATION_PATTERN.search(definition)):
                shapes.append((entity_id, REFERENCE_PATTERN.findall(match[1]), match[2]))
        return shapes

    def _is_body(self, item: str) -> bool:
        return not self.entities.get(item, "").startswith("AXIS2_PLACEMENT")

    def _has_faces(self, item: str) -> bool:
        return any("FACE" in self.entities[key] for key in self._find_descendants([item]))

    def _is_hidden(self, item: str, hidden: set[str]) -> bool:
        """Return whether `item` is hidden, or all of its shells or all of their faces are."""
        if item in hidden:
            return True
        references = self._get_references(item)
        if self.entities.get(item, "").startswith(SHELL_TYPES):
            return hidden.issuperset(references)
        shells = [key for key in references if self.entities[key].startswith(SHELL_TYPES)]
        return bool(shells) and all(self._is_hidden(shell, hidden) for shell in shells)

    def _find_hidden_entities(self) -> set[str]:
        """Resolve each `INVISIBILITY` through layers and styles to the entities that it hides."""
        stack = [key for key, text in self.entities.items() if text.startswith("INVISIBILITY(")]
        hidden = set()
        while stack:
            entity_id = stack.pop()
            if entity_id in hidden or entity_id not in self.entities:
                continue
            hidden.add(entity_id)
            definition = self.entities[entity_id]
            if definition.startswith(("INVISIBILITY(", "PRESENTATION_LAYER_ASSIGNMENT(")):
                stack += self._get_references(entity_id)
            elif match := STYLED_ITEM_PATTERN.search(definition):
                self._check_not_instance_style(entity_id, match[1])
                stack.append(match[1])
        return hidden

    def _check_not_instance_style(self, styled_item: str, item: str) -> None:
        """Reject a style that hides a body in only one of its instances."""
        related = [styled_item, *self._get_references(styled_item)]
        if any(self.entities[key].startswith(INSTANCE_STYLE_TYPES) for key in related):
            require(
                not self._has_faces(item) and "SHAPE_REP" not in self.entities.get(item, ""),
                f"The STEP entity {styled_item} marks one instance of a part as hidden, which is "
                "not supported. Export the assembly without its hidden components.",
            )

    def _get_context_unit(self, context: str) -> float:
        """Return the length unit of a representation context in meters. The default is mm."""
        for unit in self._get_references(context):
            if "LENGTH_UNIT(" in self.entities[unit]:
                return self._get_length_unit(unit)
        return 0.001

    def _get_length_unit(self, unit: str) -> float:
        definition = self.entities[unit]
        if si_unit := re.search(r"SI_UNIT\(\.?([A-Z$]+)", definition):
            return METERS_PER_SI_PREFIX.get(si_unit[1], 1.0)
        conversion = re.search(r"CONVERSION_BASED_UNIT\([^#]*(#\d+)", definition)
        measure = conversion and re.search(r"([-+.\dE]+)\)?,(#\d+)", self.entities[conversion[1]])
        if not measure:
            raise PcdaError(f"The STEP entity {unit} is not a valid length unit.")
        return float(measure[1]) * self._get_length_unit(measure[2])
