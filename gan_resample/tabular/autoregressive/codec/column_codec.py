"""Convert one column of a table to tokens and back."""

import datetime as dt
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ....data.columns import Column, ColumnFormat, normalize_text
from ....data.containers import GeneratedColumn, Table
from ....data.formatting import get_time_zone
from ....data.parsing import DatetimeFormat
from ...relations.base import ColumnValues
from ...schema.entities import MIN_ENTITIES, Entities
from ...schema.table_schema import TableSchema
from .identifiers import IdentifierGenerator, RowKeys
from .quantiles import estimate_design_effect
from .templates import sanitize_format, select_cells, select_example_row
from .times import DigitDateCodec, TimeCodec, infer_time_style, read_utc_seconds
from .tokenizer import ColumnTokenizer

#: A column may have this many categories that are frequent enough to be sampled.
MAX_SAMPLED_CATEGORIES = 4095
#: If more than this fraction of its values cannot be stored, a categorical column gets
#: generated identifiers, and a nominal numeric column is modelled as ordered.
MAX_UNSTORED_FRACTION = 0.5
#: The value that represents any generated identifier. It is no integer and no digest.
GENERATED_IDENTIFIER = 0.5


@dataclass(eq=False)
class ColumnCodec:
    """One `ColumnTokenizer`, or two for a time: its day and its time of day.

    Every stored value has passed `Entities.is_shared`, or is a mean over
    `Entities.select_records`. All other values of an identifier share one token.
    """

    #: The column's index in the table.
    index: int
    #: The index of the time that it always follows, or -1.
    reference_index: int
    time_zone: dt.tzinfo | None = None
    time_codec: TimeCodec | None = None
    identifier_generator: IdentifierGenerator | None = None

    def fit_format(self, schema: TableSchema) -> np.ndarray:
        """Infer the format and the time zone, and return the real values."""
        j = self.index
        column = schema.columns[j]
        self.name = column.name
        self.value_type = column.value_type
        self.format = sanitize_format(column.format)
        if column.value_type == "time":
            example_row = select_example_row(schema, j)
            (example,) = schema.table.get_cells(j, np.array([example_row]))
            style = column.format.text_format
            if isinstance(style, DatetimeFormat):
                style = infer_time_style(schema, j, style)
                self.format = replace(column.format, text_format=style)
            self.time_zone = get_time_zone(example, style)
            self.time_codec = TimeCodec(self.time_zone)
        elif column.value_type == "number" and DigitDateCodec.can_parse(
            schema.marginals[j].continuous_values
        ):
            self.time_codec = DigitDateCodec()
        return read_utc_seconds(column, self.time_zone)

    def fit_tokenizers(
        self,
        schema: TableSchema,
        values: ColumnValues,
        weights: np.ndarray,
        previous: IdentifierGenerator | None,
    ) -> None:
        """Fit to the `values` that `fit_format` returned for all the columns.

        In a warm start, the real identifiers that `previous` avoids stay excluded.
        """
        j = self.index
        marginal = schema.marginals[j]
        entities = schema.entities.select_columns(j)
        is_ordered = True
        if self.time_codec:
            is_point_mass = np.isin(schema.values[j], marginal.point_masses)
            reference = values.get(self.reference_index)
            self.time_codec.fit(values[j], reference, is_point_mass, entities)
        else:
            is_ordered = self._classify_column(schema, entities, previous)
        if self.identifier_generator:
            entities = Entities([])  # Only values that passed the check remain.
        is_key = j in schema.date_part_columns.union(
            *(dependency.columns for dependency in schema.relations.dependencies)
        )
        strides = marginal.heaping_strides if self.value_type == "number" else ()
        self.tokenizers = []
        for part in self.split_values(values):
            rows = _select_training_rows(part, is_ordered, entities)
            x = part[rows]
            design_effect = estimate_design_effect(
                x, entities.take_rows(rows).ids_by_type
            )
            tokenizer = ColumnTokenizer(is_ordered, strides, is_key)
            self.tokenizers.append(tokenizer.fit(x, weights[rows], design_effect))
            if (count := len(tokenizer.point_masses)) > MAX_SAMPLED_CATEGORIES:
                raise ValueError(
                    f"Column {self.name!r} has {count:,} frequent categories, and "
                    f"a generator from noise takes up to {MAX_SAMPLED_CATEGORIES:,}. "
                    "Drop the column if it holds identifiers, or merge its categories."
                )
        self.tokenizer = self.tokenizers[0]
        #: Whether the cells are written from numbers, not from tokens.
        self.is_continuous = bool(self.tokenizer.n_bins or self.time_codec)
        #: Whether the token determines the value.
        self.is_discrete = not (self.is_continuous or self.identifier_generator)
        #: The values that are sampled exactly, in the units of `values`.
        self.point_masses = (self.time_codec or self.tokenizer).point_masses

    def _classify_column(
        self,
        schema: TableSchema,
        entities: Entities,
        previous: IdentifierGenerator | None,
    ) -> bool:
        """Return whether the column is ordered. An identifier gets a generator."""
        j = self.index
        column = schema.columns[j]
        is_finite = np.isfinite(column.values)
        is_shared = entities.is_shared(column.values) & is_finite
        rare_rows = np.flatnonzero(is_finite & ~is_shared)
        rare_count = len(rare_rows)
        is_mostly_rare = bool(rare_count > MAX_UNSTORED_FRACTION * is_finite.sum())
        if j in schema.categorical_columns:
            is_mostly_rare &= not is_shared.any()
        is_categorical = column.value_type == "level"
        is_identifier = j in schema.entities.identifier_columns and rare_count > 0
        if not (is_identifier or (is_categorical and is_mostly_rare)):
            return is_mostly_rare or not (
                is_categorical or column.is_binary or j in schema.nominal_columns
            )
        #: The shared values that are kept, such as "guest".
        self.placeholders = np.unique(column.values[is_shared])
        self.identifier_generator = IdentifierGenerator().fit(
            column, rare_rows, entities, schema.table.get_integer_range(j), previous
        )
        is_ambiguous = j in schema.entities.ambiguous_columns or not is_identifier
        unique_count = len(column.unique_values)
        if is_ambiguous and 2 * unique_count < rare_count:
            warnings.warn(
                f"Column {column.name!r} has {unique_count:,} recurring values, which "
                "may be people's identifiers, so synthetic rows get generated "
                "identifiers there. If the values are public, list the column in "
                "categorical_features to keep them, also in the pickle.",
                stacklevel=2,
            )
        return False

    def read_column(self, table: Table) -> Column:
        """Read the column. Text that does not parse is missing, as it was in fit."""
        text_format = self.format.text_format
        if text_format is None:
            return table.read_column(self.index, self.format)
        cells = table.read_column(self.index, ColumnFormat("objects"))
        categories = cells.categories or {}
        # Parse each unique cell once. The last entry is for missing cells.
        texts = pd.Series(
            [*(normalize_text(categories[x]) for x in cells.unique_values), ""],
            dtype=object,
        )
        local_times = None
        if isinstance(text_format, DatetimeFormat):
            local_times = text_format.parse_local_times(texts)
        return Column(
            cells.name,
            self.value_type,
            self.format,
            text_format.parse_texts(texts),
            wall_clock=local_times,
        ).take_rows(cells.codes)

    def split_values(self, values: ColumnValues) -> list[np.ndarray]:
        """Return the input of each of `tokenizers`, given all columns' `values`."""
        x = values[self.index]
        if self.time_codec:
            return self.time_codec.split_times(x, values.get(self.reference_index))
        if self.identifier_generator:
            is_kept = np.isnan(x) | np.isin(x, self.placeholders)
            x = np.where(is_kept, x, GENERATED_IDENTIFIER)
        return [x]

    def write_column(self, x: np.ndarray, row_keys: RowKeys | None) -> GeneratedColumn:
        """Return the values `x` as cells, in terms of the rows of the template."""
        text_format = self.format.text_format
        if self.is_continuous:
            rows = np.isnan(x).astype(np.intp)
            return GeneratedColumn(rows, x, text_format, self.value_type)
        rows = self.tokenizer.encode(x)
        if not (generator := self.identifier_generator):
            return GeneratedColumn(rows)
        if row_keys is None:
            cells = np.full(len(rows), generator.generate_example(), object)
        else:
            cells = generator.generate_identifiers(row_keys)
        # NaN keeps the template's cell, which is a placeholder or missing.
        numbers = np.where(x == GENERATED_IDENTIFIER, 0, np.nan)
        if text_format:
            return GeneratedColumn(rows, numbers + cells.astype(float), text_format)
        return GeneratedColumn(rows, numbers, literals=cells)

    def select_template_cells(
        self, schema: TableSchema, row_count: int
    ) -> GeneratedColumn:
        """Return the `row_count` real cells from which the template is built.

        A continuous column has a value in row 0 and a missing value in row 1. Any other
        column has a cell for each token.
        """
        j = self.index
        generator = self.identifier_generator
        if self.is_continuous:
            is_missing = np.isnan(schema.values[j])
            example_row = select_example_row(schema, j)
            missing_row = is_missing.argmax() if is_missing.any() else example_row
            rows = np.resize([example_row, missing_row], row_count)
            is_replaced = ~is_missing[rows] & (not self.time_codec)
        else:
            tokens = np.resize(self.point_masses, row_count)
            (part,) = self.split_values(schema.values)
            unique_values, first_rows = np.unique(part, return_index=True)
            rows = first_rows[unique_values.searchsorted(tokens)]
            is_replaced = (tokens == GENERATED_IDENTIFIER) & bool(generator)
        replacement = generator and generator.generate_example()
        return select_cells(schema, j, rows, is_replaced, replacement)


def _select_training_rows(
    values: np.ndarray, is_ordered: bool, entities: Entities
) -> np.ndarray:
    """Return the rows to fit a tokenizer on, so that its rows count as entities."""
    is_selected = entities.is_shared(values) | np.isnan(values)
    records = entities.select_records(np.where(is_selected, np.nan, values))
    is_selected[records] = is_ordered and len(records) >= MIN_ENTITIES
    if not is_selected.any():  # Too few entities for the check: average their values.
        return np.unique(values, return_index=True)[1]
    return np.flatnonzero(is_selected)
