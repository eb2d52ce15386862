"""Reading and writing of text, CSV, JSON and YAML files, with errors that name the file and the line."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import yaml

from weatherbench.errors import UserError
from weatherbench.utils.atomic_write import write_atomic

MAX_TEXT_BYTES = 64 << 20
MAX_BINARY_BYTES = 4 << 30
MAX_JSON_BYTES = 2 << 30  # also after decompression; decoded as a whole, a file needs several times its size
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_bytes(path: Path, max_bytes: int = MAX_BINARY_BYTES) -> bytes:
    """Return the content of `path`, or raise `UserError` if it is unreadable or larger than `max_bytes`."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise UserError(
                f"{path} holds {size >> 20:,} MB, past the limit of {max_bytes >> 20:,} MB for such a file."
            )
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the UTF-8 text of `path`, without a byte order mark. The file can have at most `max_bytes`."""
    return _decode_text(read_bytes(path, max_bytes), path)


def _decode_text(data: bytes, path: Path) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location (`file, line N`) and the stripped text of each non-blank line of `path`."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            yield f"{path}, line {line_number}", line.strip()


def read_id_table(path: Path) -> dict[str, str]:
    """Return the value of each image id in the two-column CSV file at `path`.

    The first row is a header, unless its value is a number or recurs in another row.
    """
    rows = []
    for line_number, row in enumerate(csv.reader(read_text(path).splitlines()), 1):
        if not any(row):
            continue
        if len(row) != 2:
            raise UserError(f"{path}, line {line_number}: expected an id and a value, separated by a comma.")
        rows.append((line_number, row[0].strip(), row[1].strip()))
    values = [value for _, _, value in rows]
    has_header = bool(values) and not (_NUMBER.fullmatch(values[0]) or values[0] in values[1:])
    table: dict[str, str] = {}
    for line_number, image_id, value in rows[1:] if has_header else rows:
        if table.setdefault(image_id, value) != value:
            raise UserError(f"{path}, line {line_number}: {image_id!r} has both {table[image_id]!r} and {value!r}.")
    return table


def read_json[T](path: Path, schema: type[T]) -> T:
    """Decode the JSON file at `path` as `schema`. A name that ends in `.gz` is decompressed first."""
    return _decode_json(_read_json_bytes(path), schema, path)


def _read_json_bytes(path: Path) -> bytes:
    """Return the UTF-8 content of `path`, decompressed and without a byte order mark."""
    data = read_bytes(path, MAX_JSON_BYTES)
    if path.suffix == ".gz":
        data = _decompress_json(data, path)
    if not data.isascii():
        _decode_text(data, path)  # msgspec does not validate the fields that it skips
    return data.removeprefix(codecs.BOM_UTF8)


def _decompress_json(data: bytes, path: Path) -> bytes:
    output = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while chunk := file.read(1 << 20):
                if output.tell() + len(chunk) > MAX_JSON_BYTES:
                    raise UserError(
                        f"{path} decompresses to more than the limit of {MAX_JSON_BYTES >> 20:,} MB for such a file."
                    )
                output.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    return output.getvalue()


def _decode_json[T](data: bytes, schema: type[T], path: Path) -> T:
    try:
        return msgspec.json.decode(data, type=schema, strict=False)  # exporters write ids as 3.0
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}.") from error
    except msgspec.DecodeError as error:
        offset_match = re.search(r"byte (\d+)", str(error))  # msgspec has no attribute for it
        offset = int(offset_match[1]) if offset_match else len(data)
        line = data.count(b"\n", 0, offset) + 1
        excerpt = data[max(offset - 20, 0) : offset + 20].decode(errors="replace")
        raise UserError(f"{path}, line {line}: {error}, near {excerpt!r}.") from error


def find_key_line(path: Path, key: str, occurrence: int) -> int:
    """Return the line of the JSON file at `path` on which `key` has its zero-based `occurrence`."""
    data = _read_json_bytes(path)
    key_match = next(islice(re.finditer(rf'"{key}"\s*:'.encode(), data), occurrence, None), None)
    return data.count(b"\n", 0, key_match.start() if key_match else 0) + 1


class _VersionHeader(msgspec.Struct):
    schema_version: int


def read_versioned_json[T](path: Path, schema: type[T], max_version: int) -> T:
    """Decode one of weatherbench's JSON files at `path` as `schema`, if its version is at most `max_version`.

    The version is read first, since a newer file can have any schema.
    """
    data = _read_json_bytes(path)
    if (version := _decode_json(data, _VersionHeader, path).schema_version) > max_version:
        raise UserError(
            f"{path} has format version {version}; this weatherbench reads up to {max_version}. Upgrade it."
        )
    return _decode_json(data, schema, path)


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects a repeated key, which PyYAML would let replace the first one silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file at `path`."""
    try:
        content = yaml.load(read_text(path, 1 << 20), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold YAML of the form `key: value`.")
    return content


def map_strings(content: Any, convert: Callable[[str], Any]) -> Any:
    """Return the parsed YAML `content` with `convert` applied to each string value, and with strings as keys."""
    if isinstance(content, dict):
        return {str(key): map_strings(value, convert) for key, value in content.items()}
    if isinstance(content, list):
        return [map_strings(value, convert) for value in content]
    return convert(content) if isinstance(content, str) else content


def parse_exponent_numbers(content: Any) -> Any:
    """Return the parsed YAML `content` with floats for strings such as `1e-3`, which are no numbers in YAML 1.1.

    It is for values without a schema: `convert_to_type` converts the others.
    """
    return map_strings(content, lambda text: float(text) if "e" in text.lower() and _NUMBER.fullmatch(text) else text)


def convert_to_type[T](content: object, schema: type[T], location: Path | str) -> T:
    """Validate the parsed YAML `content` and convert it to `schema`. Errors start with `location`."""
    try:
        return msgspec.convert(content, schema, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{location}: {error}.") from error


def write_json(path: Path, content: object, indent: int | None = None) -> None:
    """Write `content` to `path` atomically as JSON, with `indent` spaces. A name that ends in `.gz` is compressed."""
    data = msgspec.json.encode(content)
    if indent:
        data = msgspec.json.format(data, indent=indent) + b"\n"
    write_atomic(path, gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)
