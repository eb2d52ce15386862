"""Derives real conditions from the attributes of images: one for each combination of values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from weatherbench.datasets.attributes import check_attribute_names, format_attribute
from weatherbench.datasets.source import SourceEntry
from weatherbench.errors import UserError, get_by_name
from weatherbench.suites.recipe import CLEAR, CONDITION_NAME, ConditionRecipe
from weatherbench.utils.progress import logger

MAX_GROUP_COUNT = 100
AttributeNames = str | Sequence[str] | None  # a text may hold several, separated by commas


class Grouping(NamedTuple):
    """The attributes whose values define the conditions."""

    names: tuple[str, ...]
    clear_group: str | None  # the condition to rename to `clear`

    @classmethod
    def from_options(cls, group_by: AttributeNames, clear_group: str | None) -> "Grouping | None":
        """Validate the options of `open_suite`. Returns None if `group_by` is None."""
        if group_by is None:
            if clear_group:
                raise UserError(f"clear_group ({clear_group!r}) needs group_by (--group-by).")
            return None
        texts = group_by.split(",") if isinstance(group_by, str) else group_by
        if not (names := tuple(dict.fromkeys(filter(None, map(format_attribute, texts))))):
            raise UserError(f"group_by must name at least one attribute, got {group_by!r}.")
        return cls(names, clear_group)

    def format_suite_name(self, base_name: str) -> str:
        """Return the name of the suite that groups the images of the recipe or source `base_name`."""
        return "-".join((base_name, "by", *self.names))

    def build_conditions(self, entries: list[SourceEntry]) -> tuple[dict[str, ConditionRecipe], list[str]]:
        """Return the conditions of `entries`, `clear` first, and a note for `SuitePlan.partial` if any is in none."""
        check_attribute_names(self.names, entries)
        rows = [tuple(entry.attributes.get(name, "") for name in self.names) for entry in entries]
        complete_rows = [row for row in rows if all(row)]
        description = " and ".join(self.names)
        combinations = sorted(set(complete_rows))
        if not 0 < len(combinations) <= MAX_GROUP_COUNT:
            raise UserError(
                f"Grouping by {description} gives {len(combinations):,} conditions; expected 1 to {MAX_GROUP_COUNT}."
            )
        values_by_name: dict[str, tuple[str, ...]] = {}
        for values in combinations:
            name = _build_condition_name("-".join(values))
            if values_by_name.setdefault(name, values) != values:
                raise UserError(
                    f"The values {values_by_name[name]} and {values} both give the condition name {name}. "
                    "Rename one of them, or name the conditions in a recipe with `where`."
                )
        conditions = {
            name: ConditionRecipe(real=True, where=dict(zip(self.names, values, strict=True)))
            for name, values in self._put_clear_first(values_by_name).items()
        }
        if len(complete_rows) == len(rows):
            return conditions, []
        note = f"the {len(complete_rows):,} of {len(rows):,} images that have a value for {description}"
        logger.warning("This is partial: it has only %s.", note)
        return conditions, [note]

    def _put_clear_first(self, values_by_name: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        if not self.clear_group and CLEAR not in values_by_name:
            logger.info("No condition is named clear. --clear-group NAME selects one to measure changes from.")
            return values_by_name
        clear_name = _build_condition_name(format_attribute(self.clear_group or CLEAR))
        clear_values = get_by_name("condition in --clear-group:", clear_name, values_by_name)
        other_values = {name: values for name, values in values_by_name.items() if name != clear_name}
        if CLEAR in other_values:
            raise UserError(f"--clear-group cannot rename {clear_name}, because another condition is named clear.")
        return {CLEAR: clear_values, **other_values}


def _build_condition_name(text: str) -> str:
    """Return `text` as a valid condition name, which is also a file name: `dawn/dusk` gives `dawn-dusk`."""
    name = re.sub(r"[^\w.+-]+", "-", text)
    return (name if CONDITION_NAME.match(name) else f"_{name}")[:64]
